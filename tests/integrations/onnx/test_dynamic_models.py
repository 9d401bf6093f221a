"""Recurrences, searches, sampling, spectra, random numbers, and sizes that depend on data."""

import numpy as np
import pytest
from onnx_models import assert_close, floats, ints, normal, parsed, with_results

import pooldnn as dnn
from pooldnn.graph.operators import recurrence
from pooldnn.graph.variants import Variants
from pooldnn.integrations.onnx import load
from pooldnn.integrations.onnx.importer import random, recurrent, sampling, selection, spectra
from tools.fuzz import dynamic_models
from tools.fuzz.running import ISAS, engine_for

COUNT = len(dynamic_models.FAMILIES)


def loaded(body, feed, constants=(), outputs="y", opset=20, **options):
    return load(parsed(body, feed, dict(constants), opset, outputs), **options)


@pytest.mark.parametrize("isa", [*ISAS, "any"])
def test_random_models(isa):
    first = [*ISAS, "any"].index(isa) * 2 * COUNT
    for seed in range(first, first + 2 * COUNT):
        dynamic_models.exercise(dynamic_models.generate(seed), engine_for(isa, 2))


def test_large_recurrences_run_as_loops_of_products(monkeypatch):
    monkeypatch.setattr(recurrence, "_MOST_KERNEL_BYTES", 0)
    for seed in range(0, 14 * COUNT, COUNT):
        dynamic_models.exercise(dynamic_models.generate(seed), dnn.Engine())
    net = loaded("y = RNN(x, w, w)", {"x": normal(2, 1, 3)}, {"w": normal(1, 3, 3)})
    assert "jump" in net.explain() and "jit_rnn" not in net.explain()


def test_every_importer_has_a_case():
    models = map(dynamic_models.generate, range(40 * COUNT))
    found = {f"{node.domain}.{node.op_type}".lstrip(".") for each in models for node in each.nodes}
    families = recurrent, sampling, selection, spectra
    assert found | {"Hardmax"} >= {name for family in families for name in family.IMPORTERS}
    assert {body.split()[2].partition("<")[0] for body, *_ in DRAWS} == random.IMPORTERS.keys()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8"])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_at_the_ends_of_a_dtype(dtype, largest):
    """NaN is the largest, -0 equals 0, and of equal elements the first comes first."""
    if dtype[0] == "f":
        x = np.array([0, np.nan, -np.inf, -0.0, np.inf, -np.nan, 0, -1] * 3, dtype)
    else:
        x = np.array([0, np.iinfo(dtype).max, np.iinfo(dtype).min, 7] * 6, dtype)
    keys = [
        (2**70 if n != n else 2**69 * np.sign(n) if abs(n) == np.inf else n) for n in x.tolist()
    ]
    expected = sorted(range(24), key=lambda i: -keys[i] if largest else keys[i])[:11]
    net = loaded(f"y, at = TopK<largest={largest}>(x, k)", {"x": x}, {"k": ints(11)}, "y at")
    assert net(x)[1].tolist() == expected


@pytest.mark.parametrize(
    "name", ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Expm1", "Log1p"]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_rarer_functions(name, dtype):
    sizes = [
        0,
        1e-30,
        1e-9,
        0.999999,
        1,
        1.000001,
        89,
        1e25,
        np.inf,
        np.nan,
        *np.geomspace(1e-3, 50, 300),
    ]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name.lower())(x.astype(float)).astype(dtype)
    np.testing.assert_allclose(
        loaded(f"y = {name}(x)", {"x": x}, opset=29)(x), expected, 12 * np.finfo(dtype).eps
    )


def test_determinants():
    feed = {"x": normal(2, 3, 4, 4)}
    model = parsed("y = Det(x)", feed, {})
    assert_close(load(model)(**feed), with_results(model, feed))


def test_no_bin_of_a_short_transform_is_exactly_zero():
    """Exported models divide one part by the other, and read a phase of π from the sign."""
    x = -np.ones((1, 60, 1), "f")
    y = loaded(
        "y = STFT(x, step, , length)", {"x": x}, {"step": np.int64(5), "length": np.int64(20)}
    )(x)
    assert y.any(-1).all() and (y[..., 0, 1] > 0).all()


# The node, and the mean and the deviation of what it draws.
DRAWS = [
    ("y = RandomNormal<%s mean=3.0, scale=2.0, shape=[4000]>()", 3, 2),
    ("y = RandomNormalLike<%s dtype=11>(x)", 0, 1),
    ("y = RandomUniform<%s low=-6.0, high=6.0, shape=[2, 2000]>()", 0, 12**0.5),
    ("y = RandomUniformLike<%s dtype=10>(x)", 0.5, 12**-0.5),
    ("y = Bernoulli<%s dtype=9>(x)", 0.2, 0.4),
    ("y = Multinomial<%s sample_size=3>(x)", 0.5, 0.5),
]


@pytest.mark.parametrize(("body", "mean", "deviation"), DRAWS)
def test_random_numbers(body, mean, deviation):
    x = np.full((2000, 2), 0.2, "f")
    seeded, again, unseeded, other = (
        loaded(body % s, {"x": x}) for s in ["seed=1.5,"] * 2 + [""] * 2
    )
    first, second = seeded(x), seeded(x)
    moments = first.mean(dtype=float), first.std(dtype=float)
    np.testing.assert_allclose(moments, (mean, deviation), atol=0.08 * deviation)
    np.testing.assert_array_equal([again(x), again(x)], [first, second])
    assert (first != second).any() and (unseeded(x) != other(x)).any()


X, R, BOX = normal(3, 2, 4), normal(1, 4, 4), floats(1, 1, 3, 2)[None]
BAD_RUNS = [
    ("y = RNN(x, r, r, , n)", np.int32([1, 3]), np.int32([1, 4]), "sequence_lens"),
    ("y = RNN(x, r, r, , n)", np.int32([0, 3]), np.int32([-1, 3]), "sequence_lens"),
    ("y = ReverseSequence(x, n)", ints(1, 3), ints(1, 4), "sequence_lens"),
    ("y, at = TopK(x, n)", ints(4), ints(5), "k=5"),
    ("y, at = TopK(x, n)", ints(0), ints(-1), "k=-1"),
    ("y = ScatterND(x, n, x)", ints(0, 1, -3)[:, None], ints(0, 1, 3)[:, None], "index 3"),
    ("y = ScatterElements(x, n, x)", np.full(X.shape, -3), np.full(X.shape, -4), "index -4"),
    ("y = Reshape(x, n)", ints(6, 4), ints(5, 4), "24 elements"),
    ("y = ConstantOfShape(n)", ints(2), ints(-2), "negative"),
    ("y = Unsqueeze(x, n)", ints(3), ints(4), "axes"),
    ("y = Resize(x, , n)", floats(1, 1, 2), floats(1, 1, np.nan), "scales"),
    ("u = Unsqueeze(x, zero) y = RoiAlign(u, box, n)", ints(0), ints(1), "batch_indices"),
    *(
        (
            "u = Unsqueeze(x, zero) y = RoiAlign(u, n, zero)",
            BOX,
            BOX * far,
            "regions must be finite",
        )
        for far in (1e9, np.inf, np.nan)
    ),
    ("y = NonMaxSuppression(r, scores, one, n)", floats(1), floats(1.5), "iou_threshold"),
]


@pytest.mark.parametrize(("body", "good", "bad", "cause"), BAD_RUNS)
def test_bad_data_names_its_node_and_the_model_still_works(body, good, bad, cause):
    constants = {"r": R, "zero": ints(0), "one": ints(1), "box": normal(1, 4), "scores": R}
    net = loaded(body, {"x": X, "n": good}, constants)
    before = net(X, good)
    with pytest.raises(dnn.InvalidArguments, match=f"'y'.*{cause}"):
        net(X, bad)
    np.testing.assert_array_equal(net(X, good), before)


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(n)",
        "s = Squeeze(n) y = Range(one, s, one)",
        "c = ConstantOfShape(n) y = RandomUniformLike(c)",
    ],
)
def test_a_computed_size_counts_before_it_is_allocated(body):
    net = loaded(body, {"n": ints(5)}, {"one": np.int64(1)}, memory_limit=1 << 20)
    with pytest.raises(MemoryError, match="'y'.*memory_limit|memory_limit.*'y'"):
        net(ints(2**30))
    assert len(net(ints(5))) > 3


def test_the_places_that_are_found_count_too():
    net = loaded("y = NonZero(x)", {"x": (x := np.zeros((10,) * 5, bool))}, memory_limit=1 << 20)
    assert net(x).shape == (5, 0)
    with pytest.raises(MemoryError, match="'y'.*memory_limit"):
        net(~x)


def test_a_stream_goes_on_when_its_node_is_imported_anew():
    body = "u = Unsqueeze(x, n) y = RandomUniformLike<seed=1.0>(u)"
    net = loaded(body, {"x": X, "n": ints(0)})
    assert len({net(X, ints(axis)).tobytes() for axis in range(4)}) == 4


@pytest.mark.parametrize("body", ["y = GridSample(x, grid)", "y = RoiAlign(x, box, zero)"])
def test_an_empty_picture_has_nothing_to_sample(body):
    constants = {"grid": normal(1, 2, 2, 2), "box": BOX, "zero": ints(0)}
    with pytest.raises(dnn.InvalidArguments, match="'y'.*no pixel"):
        loaded(body, {"x": normal(1, 2, 0, 3)}, constants)


def test_new_weights_and_sizes_import_nothing(monkeypatch):
    body = "c = Conv(x, w) s = Slice(c, zero, n, last) y = Relu(s)"
    feeds = [{"x": normal(1, 2, 30), "w": normal(3, 2, 3), "n": ints(n)} for n in (9, 20)]
    net = load(model := parsed(body, feeds[0], {"zero": ints(0), "last": ints(-1)}))
    net(**feeds[0])
    monkeypatch.delattr(Variants, "_add")
    assert_close(net(**feeds[1]), with_results(model, feeds[1]))


def test_a_model_in_stages_has_a_networks_members():
    net = loaded("r = Relu(x) y = NonZero(r)", {"x": (x := floats(1, -1, 2))}, outputs="y x y")
    y, same, again = net(x)
    assert y.tolist() == again.tolist() == [[0, 2]] and same.tolist() == x.tolist()
    assert not np.shares_memory(same, x) and not np.shares_memory(y, again)
    assert [step.name for step in net.profile(x)] == ["r", "y"]
    assert "between networks: NonZero node 'y'" in net.explain() and net.memory_bytes >= 0
    run = net.bind(x=x, **dict(zip(net.output_names, (y, same, again), strict=True)))
    x[:2] = -1, 1
    run()
    assert y.tolist() == [[1, 2]]
    x[0] = 1
    with pytest.raises(dnn.InvalidArguments, match=r"'y' must be int64 of the shape \(1, 3\)"):
        run()
    with pytest.raises(dnn.InvalidArguments, match="'x' is float64"):
        net(x.astype(float))


def test_export_names_the_node_whose_size_depends_on_data(tmp_path):
    with pytest.raises(dnn.Unimplemented, match="NonZero node 'y': .* depends on data"):
        dnn.export(loaded("y = NonZero(x)", {"x": X}), tmp_path)
    assert not list(tmp_path.iterdir())
