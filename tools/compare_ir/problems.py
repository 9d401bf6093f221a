"""Small problems that between them reach every strategy on every target.

Every shape meets every target in f32, planar and channels-last. Other layouts, dtypes and output
stages take turns. Nothing is looked up in pooldnn until a problem is described, so that an older
commit still describes the problems that it knows.
"""

import itertools
from functools import partial

import pooldnn as dnn
from tools.compare_ir.drawn import drawn

TARGETS = "avx512", "avx2", "sse41", "neon", "rv64gcv", "rv64gc"
BYTE_TARGETS = (
    "avx512_vnni",
    "avx2_vnni",
    "neon_dotprod",
)  # they differ only in products of integers
_TAGS = {
    "planar": ("ncw", "nchw", "ncdhw"),
    "last": ("nwc", "nhwc", "ndhwc"),
    "blocked": ("nCw8c", "nChw8c", "nCdhw8c"),
}

_ODD_LAYOUTS = "view_to_planar", "planar_to_last", "last_to_planar", "blocked"


def _window(kernel, stride=1, padding=0, **others):
    return {"kernel": kernel, "stride": stride, "padding": padding, **others}


# name: src's dims, and the descriptor's fields
_POOLS = {
    "2x2": ((2, 19, 8, 38), _window(2, 2)),
    "3x3s2": ((1, 19, 9, 70), _window(3, 2, 1)),
    "rgb": ((1, 3, 9, 40), _window(3, 1, 1)),
    "5x5": ((1, 19, 12, 40), _window(5, 1, 2)),
    "dilated": ((1, 9, 50), _window(3, 2, [(1, 2)], dilation=3, ceil_mode=True)),
    "volume": ((1, 8, 5, 6, 20), _window(2, 2)),
    "column": ((1, 2, 40, 3), _window(3, 2)),
    "pillar": ((1, 2, 40, 5, 5), _window(3, 2)),
    "17x17": ((1, 9, 45, 70), _window(17, 1, 8)),
    "deep": ((1, 9, 23, 9, 21), _window((8, 5, 3), 1, "same")),
    "35x35": ((1, 9, 45, 70), _window(35, 1, 17)),
    "global": ((2, 70, 7, 7), {"output_size": 1}),
    "large_global": ((1, 3, 61, 67), {"output_size": 1}),
    "bins": ((1, 20, 13, 17), {"output_size": (3, 5)}),
    "thumbnail": ((1, 3, 50, 700), {"output_size": (9, 130)}),
    "series": ((1, 2, 3000), _window(200)),
    "reflected": ((1, 9, 20, 40), _window(3, 1, 1, padding_mode="reflect")),
}
_GRADIENTS = {name: _POOLS[name] for name in ("2x2", "3x3s2", "dilated", "global", "bins")}
_GRADIENTS["7x7"] = (1, 9, 20, 30), _window(7, 1, 3)
_RANKED = {name: _POOLS[name] for name in ("2x2", "rgb", "17x17")}
_SPREADS = {name: _POOLS[name] for name in ("2x2", "5x5", "35x35", "global", "series", "reflected")}
_CONVOLUTIONS = {
    "first": ((1, 3, 21, 70), _window(3, 2, 1, out_channels=20)),
    "pointwise": ((2, 19, 9, 31), _window(1, out_channels=77)),
    "3x3": ((1, 40, 7, 7), _window(3, 1, 1, out_channels=64, alg="direct")),
    "few_outputs": ((1, 12, 9, 70), _window(3, out_channels=2, alg="direct")),
    "groups": ((1, 24, 35), _window(3, out_channels=36, groups=6, dilation=2)),
    "volume": ((1, 5, 4, 5, 9), _window(2, out_channels=16, alg="direct")),
    "winograd4": ((1, 20, 13, 15), _window(3, 1, 1, out_channels=24, winograd_unit=4)),
    "winograd6": ((1, 8, 30), _window(3, 1, 1, out_channels=16, winograd_unit=6)),
    "depthwise": ((1, 21, 9, 37), _window(3, 1, 1, out_channels=21, groups=21)),
    "depthwise_twice": ((1, 16, 9, 20), _window(3, 2, 1, out_channels=32, groups=16)),
    "reflected": ((1, 9, 12, 20), _window(3, 1, 1, out_channels=16, padding_mode="reflect")),
}
_DEEP = {  # enough for integers to repay
    "pointwise": ((1, 300, 5, 7), _window(1, out_channels=150)),
    "3x3": ((1, 128, 7, 7), _window(3, 1, 1, out_channels=64, alg="direct")),
    "winograd4": ((1, 256, 8, 8), _window(3, 1, 1, out_channels=128, winograd_unit=4)),
}
_DECONVOLUTIONS = {
    "2x2": ((1, 12, 7, 9), _window(2, 2, out_channels=20)),
    "few_outputs": ((1, 9, 5, 41), _window(3, 2, 1, out_channels=2, output_padding=1)),
    "winograd4": ((1, 9, 7, 8), _window(4, 2, 1, out_channels=17, winograd_unit=4)),
    "depthwise": ((1, 47, 16, 5), _window(4, 2, 1, out_channels=47, groups=47)),
}
_MATRICES = {
    "one_image": ((1, 70, 3), {"out_channels": 40}),
    "batch": ((9, 16, 2, 2), {"out_channels": 77}),
}
_ELTWISE = {"rgb": ((1, 3, 9, 70), {}), "features": ((2, 37, 5, 21), {})}
_SOFTMAXES = {
    "channels": ((2, 21, 5, 19), {"axis": 1}),
    "long_log": ((1, 3, 5000), {"axis": -1, "log": True}),
}
_RESAMPLINGS = {
    "rgb": ((1, 3, 9, 70), {"output_size": (14, 45)}),
    "doubled": ((1, 21, 5, 7), {"output_size": (10, 14)}),
}

# src's dtype, dst's, and the output stage
_FLOATS = [(dtype, dtype, "plain") for dtype in ("f64", "f16", "bf16")]
_STAGES = [
    ("f32", "f32", "activations"),
    ("f32", "f32", "operands"),
    ("bf16", "f32", "operands"),
    ("f32", "u8", "half_away"),
    ("u8", "u8", "half_even"),
    ("s8", "s8", "half_up"),
    ("u8", "s8", "floor"),
    ("s8", "f32", "activations"),
    ("u8", "s32", "plain"),
]
_INTEGERS = [(dtype, dtype, "plain") for dtype in ("u8", "s8", "s16", "u16", "s32")]
_ONLY_COMPARED = [(dtype, dtype, "plain") for dtype in ("s64", "u64", "u32", "bool")]
_F32 = "f32", "f32", "plain"
_AVERAGES = "avg_exclude_padding", "avg_include_padding"


def _tensor(dims, dtype, layout):
    return dnn.MemoryDesc(dims, dtype, _TAGS[layout][len(dims) - 3] if dims[2:] else "nc")


def _view(dims, dtype):
    """Every other element of a planar tensor with borders."""
    strides = [2]
    for size in dims[:0:-1]:
        strides.insert(0, strides[0] * (size + 1))
    return dnn.MemoryDesc(dims, dtype, strides=strides)


def _attributes(stage, src, dst):
    """A stage that is named for a rounding quantizes with it."""
    if stage == "plain":
        return dnn.Attributes()
    if stage == "activations":
        ops = dnn.post_op.linear(2, 1), dnn.post_op.relu(0.1), dnn.post_op.clip(-1, 6)
        return dnn.Attributes(post_ops=ops)
    if stage == "transcendental":
        names = "sigmoid", "tanh", "gelu", "exp", "log", "erf", "elu", "softplus"
        return dnn.Attributes(post_ops=[getattr(dnn.post_op, name)() for name in names])
    if stage == "operands":
        channels = _tensor((1, dst.dims[1], *[1] * len(dst.dims[2:])), "f32", "planar")
        ops = dnn.post_op.mul(channels), dnn.post_op.add(dst), dnn.post_op.relu()
        return dnn.Attributes(post_ops=ops)
    if stage.startswith("fixed_point"):
        return _fixed_point(dst.dims[1] if stage.endswith("channels") else 0)
    src_quant = None if src.dtype == "f32" else dnn.Quantization(0.5, 3)
    return dnn.Attributes(src_quant=src_quant, dst_quant=dnn.Quantization(0.3, 7), rounding=stage)


def _fixed_point(channels):
    from pooldnn.core.attributes import FixedPoint, FixedPointAttributes

    numbers = {"left_shift": 1, "multiplier": 2**30 + 1, "right_shift": 3}
    numbers = {name: (n,) * channels or n for name, n in numbers.items()}
    return FixedPointAttributes(fixed_point=FixedPoint(**numbers), dst_quant=dnn.Quantization(1, 7))


def _describe(kind, shape, layout, types, **options):
    kind, (dims, fields), (src_dtype, dst_dtype, stage) = getattr(dnn, kind), shape, types
    src_layout, _, dst_layout = layout.partition("_to_")
    src = _view(dims, src_dtype) if src_layout == "view" else _tensor(dims, src_dtype, src_layout)
    plain = kind(src=_tensor(dims, "f32", "planar"), **fields, **options)
    dst = _tensor(plain.dst_desc.dims, dst_dtype, dst_layout or src_layout)
    return kind(src=src, dst=dst, attr=_attributes(stage, src, dst), **fields, **options)


def _family(prefix, describe, shapes, variants, targets=TARGETS):
    """`variants` are pairs of types and options, of which the first two meet every target."""
    each_target, others = itertools.cycle(targets), itertools.cycle(variants[2:])
    odd_layouts = itertools.cycle(_ODD_LAYOUTS)

    def problem(name, layout, variant, target):
        types, options = variant
        words = (value if isinstance(value, str) else key for key, value in options.items())
        label = "-".join([prefix, name, layout, *words, *types, target])
        return label, (partial(describe, shapes[name], layout, types, **options), target)

    for name in shapes:
        for layout, variant, target in itertools.product(["planar", "last"], variants[:2], targets):
            yield problem(name, layout, variant, target)
        for layout in "planar", "last", "planar", "last", *itertools.islice(odd_layouts, 3):
            yield problem(name, layout, next(others), next(each_target))


def _fast(describe, *arguments, **options):
    desc = describe(*arguments, **options)
    return desc.model_copy(update={"attr": desc.attr.model_copy(update={"precision": "fast"})})


def _with_algorithms(types, algorithms, **options):
    return [
        (each, {"alg": alg, **options}) for each, alg in zip(types, itertools.cycle(algorithms))
    ]


def problems():
    """By name: a function that makes the descriptor, and the target."""
    forward = _with_algorithms([_F32, _F32], ["max", _AVERAGES[0]])
    forward += _with_algorithms([_F32, *_FLOATS, _F32], ["lp", "sum", "min", "max", _AVERAGES[1]])
    forward += _with_algorithms([*_FLOATS, *_STAGES, *_INTEGERS], _AVERAGES)
    forward += _with_algorithms([*_STAGES[:5], *_INTEGERS, *_ONLY_COMPARED], ["max", "min"])
    forward += _with_algorithms([("s32", "s64", "plain")], ["sum"])
    training = _with_algorithms([_F32, _F32, *_FLOATS, *_INTEGERS[:3]], ["max", "min"])
    backward = _with_algorithms([_F32, _F32, *_FLOATS], ["max", _AVERAGES[0]])
    backward += _with_algorithms([*_FLOATS, _F32], [_AVERAGES[1], "min", "sum", "max"])
    ranked = _with_algorithms([_INTEGERS[0], _F32], ["median"])
    ranked += _with_algorithms([*_FLOATS, *_INTEGERS, *_ONLY_COMPARED], ["mode", "median"])
    spreads = _with_algorithms([_F32, ("u8", "f64", "plain"), *_FLOATS], ["var", "std"])
    spreads += _with_algorithms([_F32, _FLOATS[0]], ["std", "var"], skipna=True)
    gaps = _with_algorithms([_F32], [_AVERAGES[0]], skipna=True)
    gaps += _with_algorithms(_INTEGERS[2:], ["max", _AVERAGES[0], "median"], nodata=9)
    gaps += _with_algorithms([_F32, *_FLOATS], ["max", "sum", "median"], skipna=True, min_count=2)
    fixed = _with_algorithms(
        [(t, t, "fixed_point") for t in ("u8", "s8", "s8")], [*_AVERAGES, "max"]
    )
    fixed_sums = [(("s8", "s8", f"fixed_point{kind}"), {}) for kind in ("", "_channels", "")]
    filters = [(types, {}) for types in (_F32, _F32, *_FLOATS, *_STAGES, ("s8", "s32", "plain"))]

    in_bytes = [(types, {}) for types in _STAGES if types[0] in ("u8", "s8")]
    reals = [(types, {}) for types in (_F32, ("u8", "u8", "half_even"), *_FLOATS, *_STAGES)]
    maps = [(("f32", "f32", "transcendental"), {}), *reals[1:], (_F32, {})]
    resizes = _with_algorithms([_F32, _F32, *_FLOATS, *_STAGES], ["nearest", "linear"])

    def of(kind, **options):
        return partial(_describe, f"{kind}Desc", **options)

    def pooling(prop):
        return of("Pooling", prop=prop)

    conv, deconv = of("Convolution"), of("Deconvolution")
    dense = {name: _CONVOLUTIONS[name] for name in ("first", "pointwise", "3x3")}
    few = {name: _CONVOLUTIONS[name] for name in ("pointwise", "depthwise")}
    return dict(
        itertools.chain(
            _family("pool", pooling("forward_inference"), _POOLS, forward),
            _family("rank", pooling("forward_inference"), _RANKED, ranked),
            _family("spread", pooling("forward_inference"), _SPREADS, spreads),
            _family("gaps", pooling("forward_inference"), _SPREADS, gaps),
            _family("pool", pooling("forward_inference"), _RANKED, fixed),
            _family("train", pooling("forward_training"), _GRADIENTS, training),
            _family("backward", pooling("backward_data"), _GRADIENTS, backward),
            _family("conv", conv, _CONVOLUTIONS, filters),
            _family("deconv", deconv, _DECONVOLUTIONS, filters),
            _family("conv", conv, dense, in_bytes, (*TARGETS, *BYTE_TARGETS)),
            _family("conv", conv, few, fixed_sums),
            _family("fast", partial(_fast, conv), _DEEP, filters[:4], (*TARGETS, *BYTE_TARGETS)),
            _family("matrix", of("InnerProduct"), _MATRICES, filters),
            _family("eltwise", of("Eltwise"), _ELTWISE, maps),
            _family("softmax", of("Softmax"), _SOFTMAXES, reals),
            _family("resample", of("Resampling"), _RESAMPLINGS, resizes),
            drawn((*TARGETS, *BYTE_TARGETS)).items(),
        )
    )
