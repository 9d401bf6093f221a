"""Small ONNX models of recurrences, searches, sampling and spectra, against ONNX Runtime."""

import math

import numpy as np

from tools.fuzz.narrow_models import Model, exercise
from tools.fuzz.problem import Dice

__all__ = ["FAMILIES", "exercise", "generate"]

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = "Tanh", "Sigmoid", "HardSigmoid", "Softsign"  # which keep a state bounded


def _normal(m, *shape):
    return m.dice.arrays.standard_normal(shape, np.float32)


def _parameter(m, array):
    """A constant, or an input that changes from run to run."""
    if m.dice.chance(0.7):
        return array
    return m.input(lambda rows: np.asarray(array * np.float32(1 + rows / 99), array.dtype))


def _fixed(m, array):
    """A constant, or an input that stays the same."""
    return np.asarray(array) if m.dice.chance(0.6) else m.input(lambda _: np.asarray(array))


def _joined(m, results):
    flat = [m.op("Reshape", m.op("Cast", y, to=1), np.int64([-1])) for y in results]
    m.op("Concat", *flat, axis=0)


def _elements(m, *shape):
    """With ties."""
    dtype = m.dice.choice([np.float32, np.float32, np.float64, np.int32, np.int64])
    rng, spread = m.dice.arrays, m.dice.choice([3, 1000])
    return dtype, m.input(
        lambda rows: rng.integers(-spread, spread, [n or rows for n in shape]).astype(dtype)
    )


def recurrence(m):
    dice, kind = m.dice, m.dice.choice(list(_GATES))
    direction, size = (
        dice.choice(["forward", "reverse", "bidirectional"]),
        dice.choice([1, 5, 32, 70]),
    )
    sides, rows, features = 1 + (direction[0] == "b"), _GATES[kind] * size, dice.choice([1, 24])
    steps, batch = dice.choice([(None, 1), (None, 3), (4, None), (1, None)])
    fields = {"hidden_size": size, "direction": direction}
    fields |= {"clip": 0.7} if dice.chance(0.2) else {}
    fields |= {"GRU": {"linear_before_reset": dice.randrange(2)}}.get(kind, {})
    fields |= {"input_forget": 1} if kind == "LSTM" and dice.chance(0.2) else {}
    if dice.chance(0.3) and kind != "RNN":
        fields["activations"] = [
            dice.choice(_ACTIVATIONS) for _ in range(sides * (_GATES[kind] - 1))
        ]
        fields |= {"activation_alpha": [0.2] * 6, "activation_beta": [0.5] * 6}

    def optional(make):
        return make() if dice.chance(0.6) else None

    def lengths(n):
        return dice.arrays.integers(1, (steps or n) + 1, batch or n, np.int32)

    weights = (_normal(m, sides, rows, n) / np.float32(3 * n**0.5) for n in (features, size))
    given = [m.reals(steps, batch, features), *(_parameter(m, w) for w in weights)]
    given += optional(lambda: _normal(m, sides, 2 * rows)), optional(lambda: m.input(lengths))
    given += (optional(lambda: m.reals(sides, batch, size)) for _ in range(1 + (kind == "LSTM")))
    given += [optional(lambda: _normal(m, sides, 3 * size) / 9)] if kind == "LSTM" else []
    _joined(m, m.op(kind, *given, results=2 + (kind == "LSTM"), **fields))
    m.tolerance = 1e-4


def quantized_recurrence(m):
    sides, size, features = m.dice.choice([1, 2]), m.dice.choice([4, 32]), 20
    shape = m.dice.choice([(sides,), (sides, 4 * size)])
    w, r = (m.integers(np.int8, sides, n, 4 * size) for n in (features, size))
    numbers = [each for _ in range(2) for each in (m.scales(*shape) / 40, np.zeros(shape, np.int8))]
    given = m.reals(None, 2, features), w, r, _normal(m, sides, 8 * size), *[None] * 4, *numbers
    direction = "bidirectional" if sides == 2 else "forward"
    m.op("DynamicQuantizeLSTM", *given, hidden_size=size, direction=direction)
    m.tolerance = 0.02  # ONNX Runtime rounds the inputs and the states to bytes


def top(m):
    shape, axis = m.dice.choice(
        [((None, 300), -1), ((2, 40, None), 1), ((None,), 0), ((2, 1, None, 3, 1, 2), 2)]
    )
    extent, share = shape[axis], m.dice.choice([0, 0.1, 0.5, 1])
    count = m.input(lambda rows: np.int64([math.ceil((extent or rows) * share)]))
    count = np.int64([math.ceil(extent * share)]) if extent and m.dice.chance(0.6) else count
    _, x = _elements(m, *shape)
    _joined(m, m.op("TopK", x, count, axis=axis, largest=m.dice.randrange(2), results=2))


def _reduction(m):
    return m.dice.choice(["none", "add", "max", "min"])


def scatter_elements(m):
    axis, shape = m.dice.randrange(3), [m.dice.choice([1, 4, 19]) for _ in range(3)]
    own = [None if i == axis else m.dice.choice([n, n, (n + 1) // 2]) for i, n in enumerate(shape)]
    (dtype, x), rng = _elements(m, *shape), m.dice.arrays
    places = m.input(lambda rows: rng.integers(-shape[axis], shape[axis], [n or rows for n in own]))
    updates = m.input(lambda rows: rng.integers(-9, 9, [n or rows for n in own]).astype(dtype))
    m.op("ScatterElements", x, places, updates, axis=axis, reduction=_reduction(m))


def scatter_places(m):
    shape, depth = [m.dice.choice([2, 5, 37]) for _ in range(3)], m.dice.randint(1, 3)
    (dtype, x), rng = _elements(m, *shape), m.dice.arrays
    places = m.input(
        lambda rows: rng.integers(np.negative(shape[:depth]), shape[:depth], (rows, 2, depth))
    )
    updates = m.input(lambda rows: rng.integers(-9, 9, (rows, 2, *shape[depth:])).astype(dtype))
    m.op("ScatterND", x, places, updates, reduction=_reduction(m))


def suppression(m):
    images, classes, rng, is_centred = (
        m.dice.randint(1, 2),
        m.dice.choice([1, 3]),
        m.dice.arrays,
        m.dice.randrange(2),
    )
    boxes = m.input(lambda rows: np.float32(rng.integers(0, 16, (images, 9 * rows, 4))))
    scores = m.input(lambda rows: np.float32(rng.integers(0, 50, (images, classes, 9 * rows)) / 50))
    limits = (
        np.int64([m.dice.choice([0, 3, 40, 2**40])]),
        np.float32([m.dice.choice([0, 0.3, 0.5])]),
    )
    limits += (np.float32([0.4]),) * m.dice.randrange(2)
    m.op(
        "NonMaxSuppression",
        boxes,
        scores,
        *(_fixed(m, each) for each in limits),
        center_point_box=is_centred,
    )


def sizes_from_data(m):
    """What follows the search is another network."""
    dice, x = m.dice, m.op("Round", m.reals(None, 6))
    is_chosen = m.op("Greater", m.op("ReduceMax", x, np.int64([1]), keepdims=0), np.float32(1))
    count = m.op("ReduceSum", m.op("Cast", is_chosen, to=7))
    match dice.choice(
        ["NonZero", "Compress", "Unique", "Slice", "Pad", "Range", "Expand", "OneHot"]
    ):
        case "NonZero":
            y = m.op("GatherND", x, m.op("Transpose", m.op("NonZero", is_chosen)))
        case "Compress":
            y = m.op("Compress", x, is_chosen, axis=0)
        case "Unique":
            fields = dice.choice([{}, {"axis": 0}]) | {"sorted": dice.randrange(2)}
            return _joined(m, m.op("Unique", x, results=4, **fields))
        case "Slice":
            y = m.op("Slice", x, count, np.int64([99]), _fixed(m, np.int64([0])))
        case "Pad":
            y = m.op(
                "Pad",
                x,
                m.op("Concat", count, np.int64([0, 1, 0]), axis=0),
                _parameter(m, _normal(m)),
            )
        case "Range":
            steps = m.op(
                "Cast", m.op("Range", np.int64(0), m.op("Squeeze", count), np.int64(2)), to=1
            )
            y = m.op("Mul", m.op("Unsqueeze", steps, _fixed(m, np.int64([1]))), _normal(m, 6))
        case "Expand":
            y = m.op(
                "Expand",
                m.op("ReduceMin", x, np.int64([0])),
                m.op("Concat", count, np.int64([1]), axis=0),
            )
        case "OneHot":
            y = m.op(
                "OneHot",
                m.op("Cast", x, to=7),
                m.op("Add", count, np.int64(1)),
                np.float32([2, 5]),
                axis=1,
            )
    return m.op("Relu", m.op("MatMul", y, _normal(m, 6, 9)))


def grid_sample(m):
    dice, rank = m.dice, m.dice.choice([2, 2, 3])
    batch, rng = dice.randint(1, 2), dice.arrays
    x = m.reals(batch, dice.choice([1, 3, 20]), *(dice.choice([2, 5, None]) for _ in range(rank)))
    grid = m.input(
        lambda rows: np.float32(rng.uniform(-1.6, 1.6, (batch, *[3] * (rank - 1), rows, rank)))
    )
    mode = dice.choice(["linear", "nearest", "cubic"][: 5 - rank])
    border, corners = dice.choice(["zeros", "border", "reflection"]), dice.randrange(2)
    m.op("GridSample", x, grid, mode=mode, padding_mode=border, align_corners=corners)
    m.tolerance = 1e-4


def regions(m):
    dice, rng = m.dice, m.dice.arrays

    def boxes(rows):
        firsts = rng.uniform(-3, 12, (rows, 2))
        return np.float32(np.hstack([firsts, firsts + rng.uniform(0, 15, (rows, 2))]))

    given = m.reals(2, dice.choice([1, 20]), 9, dice.choice([11, None])), m.input(boxes)
    fields = {"output_height": dice.randint(1, 4), "output_width": dice.randint(1, 3)}
    fields |= {"mode": dice.choice(["avg", "max"]), "sampling_ratio": dice.randrange(3)}
    fields |= {"coordinate_transformation_mode": dice.choice(["half_pixel", "output_half_pixel"])}
    images = m.input(lambda rows: rng.integers(0, 2, rows))
    m.op("RoiAlign", *given, images, spatial_scale=dice.choice([1.0, 0.5]), **fields)


def resize(m):
    dice, fields = (
        m.dice,
        m.dice.choice(
            [
                {"mode": "cubic"},
                {"mode": "cubic", "antialias": 1},
                {"mode": "linear", "antialias": 1},
            ]
        ),
    )
    fields["coordinate_transformation_mode"] = dice.choice(["half_pixel", "asymmetric"])
    x = m.op("Tile", m.reals(1, 3, None, 13), np.int64([1, 1, 4, 1]))
    if dice.chance(0.5):
        m.op(
            "Resize",
            x,
            None,
            _fixed(m, np.float32([1, 1, *(dice.choice([0.25, 0.5, 2]) for _ in range(2))])),
            **fields,
        )
    else:
        m.op(
            "Resize", x, None, None, _fixed(m, np.int64([1, 3, 7, dice.choice([5, 30])])), **fields
        )
    m.tolerance = 1e-4


def spectrum(m):
    dice, length = m.dice, m.dice.choice([8, 20, 50, 2048])
    if dice.chance(0.5):
        tail = dice.choice([(), (1,)])
        x = m.input(lambda rows: _normal(m, 2, length + 7 * rows, *tail))
        window = dice.choice([None, _parameter(m, _normal(m, length))])
        m.op(
            "STFT",
            x,
            np.int64(dice.choice([1, 5, 64])),
            window,
            np.int64(length),
            onesided=dice.randrange(2),
        )
    else:
        parts, inverse = dice.choice([1, 2]), dice.randrange(2)
        x, axis = dice.choice(
            [(m.reals(2, None, 3, parts), 1), (m.reals(2, None, length, parts), 2)]
        )
        half = int(parts == 1 and not inverse and dice.chance(0.5))
        m.op(
            "DFT",
            x,
            dice.choice([None, np.int64(16)]),
            _fixed(m, np.int64(axis)),
            inverse=inverse,
            onesided=half,
        )
    m.tolerance = 1e-3


def _window(m, rank):
    kernel = [m.dice.choice([1, 2, 3]) for _ in range(rank)]
    fields = {name: [m.dice.choice([1, 1, 2]) for _ in kernel] for name in ("strides", "dilations")}
    return kernel, fields | {"pads": [m.dice.randrange(n) for n in kernel * 2]}


def _extents(rows, rank):
    """Both odd and even. More rows always give more windows, so that their count is open too."""
    return [5 + 3 * rows, *[6] * (rank - 1)]


def _picture(m, channels, rank):
    return m.input(lambda rows: _normal(m, 2, channels, *_extents(rows, rank)))


def weights_as_inputs(m):
    (kernel, fields), kind = (
        _window(m, rank := m.dice.randint(1, 3)),
        m.dice.choice(["Conv", "ConvTranspose"]),
    )
    groups, inputs, outputs = m.dice.choice([(1, 3, 8), (2, 2, 3), (5, 1, 1)])
    shape = (groups * outputs, inputs) if kind == "Conv" else (groups * inputs, outputs)
    bias = m.dice.choice([None, m.reals(groups * outputs)])
    w = m.reals(*shape, *kernel) if m.dice.chance(0.8) else _normal(m, *shape, *kernel)
    y = m.op(kind, _picture(m, groups * inputs, rank), w, bias, group=groups, **fields)
    m.op(
        "BatchNormalization",
        y,
        *(m.reals(groups * outputs) for _ in range(3)),
        m.scales(groups * outputs),
    )


def _outputs(rows, kernel, fields):
    rank, pads = len(kernel), fields["pads"]
    axes = zip(_extents(rows, rank), kernel, fields["strides"], fields["dilations"], strict=True)
    return [
        (n + pads[i] + pads[rank + i] - (k - 1) * d - 1) // s + 1
        for i, (n, k, s, d) in enumerate(axes)
    ]


def folds(m):
    kernel, fields = _window(m, rank := m.dice.choice([2, 2, 3]))
    taps = m.dice.choice([1, 3, 20]) * math.prod(kernel)
    if rank == 3:  # ONNX Runtime is wrong there with dilations
        fields["dilations"] = [1] * rank

    x = m.input(lambda rows: _normal(m, 2, taps, math.prod(_outputs(rows, kernel, fields))))
    m.op("Col2Im", x, m.op("Shape", _picture(m, 1, rank), start=2), np.int64(kernel), **fields)


def deformed(m):
    (kernel, fields), dice = _window(m, 2), m.dice
    groups, sets, inputs = dice.randint(1, 2), dice.randint(1, 2), dice.choice([2, 18])

    def per_tap(count):
        shape = 2, count * sets * math.prod(kernel)
        return m.input(lambda n: 2 * _normal(m, *shape, *_outputs(n, kernel, fields)))

    weights = _parameter(m, _normal(m, 3 * groups, inputs, *kernel))
    bias = _normal(m, 3 * groups) if dice.chance(0.5) else None
    given = weights, per_tap(2), bias, per_tap(1) if dice.chance(0.5) else None
    fields |= {"group": groups, "offset_group": sets}
    m.op("DeformConv", _picture(m, groups * inputs, 2), *given, **fields)
    m.tolerance = 1e-4


def winners(m):
    kernel, fields = _window(m, rank := m.dice.randint(1, 3))
    x = m.op("Round", _picture(m, 3, rank))
    fields |= {
        "kernel_shape": kernel,
        "storage_order": m.dice.randrange(2),
        "ceil_mode": m.dice.randrange(2),
    }
    y, places = m.op("MaxPool", x, results=2, **fields)
    is_plain = not fields["storage_order"] and max(fields["pads"]) == 0
    again = (
        [m.op("MaxUnpool", y, places, m.op("Shape", x), kernel_shape=[1] * rank)]
        if is_plain
        else []
    )
    _joined(m, [y, places, *again])


FAMILIES = (
    recurrence,
    quantized_recurrence,
    top,
    scatter_elements,
    scatter_places,
    suppression,
    sizes_from_data,
    grid_sample,
    regions,
    resize,
    spectrum,
    weights_as_inputs,
    folds,
    deformed,
    winners,
)


def generate(seed):
    family = FAMILIES[seed % len(FAMILIES)]
    family(model := Model(family.__name__, Dice(f"dynamic {seed}")))
    return model
