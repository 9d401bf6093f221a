"""`torch.compile(model, backend="pooldnn")`, beside eager PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_compiling
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch_compiling import BACKEND, Model, assert_same, compiled, small
from torch_networks import resnet18

import pooldnn as dnn
from pooldnn.convolution import tables
from pooldnn.graph import preparing
from pooldnn.graph.ir.kernels import Convolution, KernelOp
from pooldnn.graph.passes import Settings, optimize
from pooldnn.graph.template import Template
from pooldnn.integrations.torch.compiler import partition
from pooldnn.matrix_product import weights as matrices
from tools.fuzz.running import ISAS

networks, left = torch_compiling.networks, torch_compiling.left


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resnet_is_one_network(layout, networks, left):
    model = resnet18(width=4, classes=10)
    model = nn.Sequential(*model[:5], *model[6:7], *model[-3:-1], nn.Linear(8, 10))
    model(torch.randn(4, 3, 32, 32))  # for its statistics
    model.eval().to(memory_format=layout)
    assert_same(compiled(model), model, torch.randn(2, 3, 32, 32).to(memory_format=layout))
    assert (len(networks), left()) == (1, [])


def activations(x, prelu):
    plain = F.hardswish, F.hardsigmoid, F.silu, F.gelu, F.mish, F.relu6, F.selu, F.softplus, prelu
    parts = [f(x) for f in (*plain, torch.tanh, torch.erf, torch.floor, torch.ceil, torch.exp)]
    parts += F.leaky_relu(x, 0.2), F.celu(x, 2), F.gelu(x, approximate="tanh"), x.clamp(min=0.1)
    parts += (x.abs() + 1).rsqrt().log(), torch.rsub(x, -x, alpha=3), 2 / (1 + x**2), 1 - x / 3
    return torch.cat(parts, 1), torch.sub(x, x[:, :1].maximum(x[:1]), alpha=2)


def convnext(x, depthwise, norm, wide, narrow):
    y = narrow(F.gelu(wide(norm(depthwise(x).permute(0, 2, 3, 1)))))
    return x + y.permute(0, 3, 1, 2)


def windows(x, up, line):
    return (
        up(x),
        line(x.flatten(2)),
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x[0], 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (4, 3)),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(7, 11), mode="nearest-exact"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, size=(9, 5), mode="bilinear", align_corners=True),
    )


def statistics(x, group, instance):
    return group(x), instance(x), x.softmax(1), x.sum((0, 3)), x.mean(), x.max(1, True)[0]


def movement(x):
    a, b = x.chunk(2, 1)
    padded = F.pad(F.pad(a, (1, 2, 0, 1), "reflect"), (0, 1, -1, 0), value=2)
    joined = torch.stack(b.transpose(1, 3).unbind(0)[::-1], -1)
    return padded, joined + 1, F.pixel_shuffle(x[..., ::2], 2), x[:, -1:].expand(-1, 3, -1, -1) * 2


def logic(x):
    inside = (x > -0.5) & ~(x >= x[:1]) | (x == x.floor()) | (x != x) & (x <= 0)
    return torch.where(inside, x, 0.1), x.masked_fill(x < 0, -1), x * inside, inside, x.bool()


def in_place(x, conv):
    y = conv(x)
    y += x
    y[:, 1:3].relu_()
    y[-1] += y[0]
    x.mul_(y)
    return y, y[:, :2], x[0]


MODELS = {
    activations: lambda: {"prelu": nn.PReLU(4)},
    convnext: lambda: {
        "depthwise": nn.Conv2d(4, 4, 7, padding="same", groups=4),
        "norm": nn.LayerNorm(4),
        "wide": nn.Linear(4, 16),
        "narrow": nn.Linear(16, 4),
    },
    windows: lambda: {
        "up": nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
        "line": nn.Conv1d(4, 3, 3, dilation=2),
    },
    statistics: lambda: {
        "group": nn.GroupNorm(2, 4),
        "instance": nn.InstanceNorm2d(4, affine=True),
    },
    movement: dict,
    logic: dict,
    in_place: lambda: {"conv": nn.Conv2d(4, 4, 1)},
}


@pytest.mark.parametrize("body", MODELS, ids=lambda body: body.__name__)
def test_operators_go_into_one_network(body, networks, left):
    model = Model(body, **MODELS[body]())
    for parameter in model.parameters():
        parameter.normal_(0, 0.5)
    assert_same(compiled(model), model, torch.randn(2, 4, 6, 8))
    assert (len(networks), left()) == (1, [])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool, torch.half], ids=str)
def test_an_input_of_another_dtype_is_cast_in_the_network(dtype, networks, left):
    model = Model(lambda x, conv: conv(x.float() / 255) + x, conv=nn.Conv2d(1, 1, 1))
    assert_same(compiled(model), model, torch.randint(0, 3, (2, 1, 4, 5)).to(dtype))
    assert (len(networks), left()) == (1, [])


def test_pytorch_runs_the_rest_between_networks(networks, left):
    def body(x, first, second):
        features = first(x).flatten(1)
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        return features, second(features.cumprod(1) + features), indices, pooled.double() * 2

    model = Model(body, first=nn.Conv2d(3, 2, 3), second=nn.Linear(8, 3))
    assert_same(compiled(model), model, torch.randn(2, 3, 4, 4))
    assert len(networks) == 2
    assert any("cumprod" in line for line in left())


def test_resizes_that_pytorch_does_otherwise_stay_whole(left):
    def resizes(x):
        return (
            F.interpolate(x, scale_factor=1.1),
            F.interpolate(x, size=(74, 8)),
            F.interpolate(x, scale_factor=2, mode="bicubic"),
        )

    assert_same(compiled(resizes), resizes, torch.randn(1, 2, 6, 8))
    assert [line.split()[2].split("_")[0] for line in left()] == ["upsample"] * 3


def test_reductions_take_a_dtype(left):
    def reductions(x):
        same = [f(*dims, dtype=torch.float32) for f in (x.mean, x.sum) for dims in ([], [1])]
        return same, x.mean(1, dtype=torch.float64), x.sum(dtype=torch.int32)

    assert_same(compiled(reductions), reductions, torch.randn(4, 16) * 9)
    assert len(left()) == 2


def asks_for_gaps(x):
    y = torch.empty_strided((4, 6), (8, 1))
    y.copy_(x * 2)
    return y, y.as_strided((2, 6), (8, 1)) + 1


def writes_between_gaps(x):
    y = (x * 2)[:, ::2]
    joined = torch.slice_scatter(y, y[:1] + 1, 0, 0, 1)
    return joined, joined.as_strided((2, 3), (6, 2)) + 1, (x * 3)[1:].as_strided((3,), (2,), 0)


def odd_tensors(x):
    return x[:0].relu(), x[:0].sum(0), x[0, 0].softmax(0), x.half() * 2, (x * 1j).conj().imag * 2


def tangents(x):
    """Those of constants are zeros that have no memory."""
    return torch.func.jvp(lambda v: (v * x[0]).tanh() * x + 1, (x,), (x * 2,))


@pytest.mark.parametrize("function", [asks_for_gaps, writes_between_gaps, odd_tensors, tangents])
def test_unusual_memory_is_as_in_eager(function):
    assert_same(compiled(function), function, torch.randn(4, 6))


def test_a_strided_read_of_a_written_input_with_gaps():
    def read(x):
        return x.mul_(2).as_strided((2, 3), (12, 1)) + 1

    ours = torch.randn(4, 12)
    theirs = ours.clone()
    torch.testing.assert_close((compiled(read)(ours[:, ::2]), ours), (read(theirs[:, ::2]), theirs))


def test_a_layer_of_another_dtype_fails_as_in_eager():
    with pytest.raises(RuntimeError, match="same dtype"):
        compiled(nn.Sequential(nn.Linear(3, 2, bias=False).double()))(torch.randn(2, 3))


@pytest.mark.parametrize("method", ["__init__", "at"])
def test_pytorch_runs_what_fails_to_become_a_network(method, monkeypatch, left):
    monkeypatch.setattr(Template, method, lambda *_, **__: 1 / 0)
    model = small()
    assert_same(compiled(model), model, torch.randn(1, 3, 6, 6))
    assert "division by zero" in left()[0]


def test_random_numbers_are_drawn_on_each_call_in_eagers_order():
    def noisy(x):
        return torch.rand_like(x * 2) + 1, x + torch.rand(2, 3)

    results = []
    for function in compiled(noisy), noisy:
        torch.manual_seed(0)
        results.append([function(torch.zeros(2, 3)) for _ in range(2)])
    torch.testing.assert_close(*results)


def test_a_counter_is_not_planned_for_at_each_value(networks):
    fast, x = compiled(lambda x, step: x * step, dynamic=True), torch.randn(3)
    for step in range(2, 20):
        torch.testing.assert_close(fast(x, step), x * step)
    assert len(networks) == 1


def test_forward_mode_keeps_its_tangents():
    model, x = small(), torch.randn(1, 3, 6, 6)
    fast = compiled(model)
    fast(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.randn_like(x))
        torch.testing.assert_close(*(forward_ad.unpack_dual(f(dual)) for f in (fast, model)))


def test_gradients_are_pytorchs(networks):
    model, x = small(), torch.randn(1, 3, 6, 6)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(each(x).sum(), model[0].weight) for each in (compiled(model), model)
        )
    torch.testing.assert_close(ours, theirs)
    assert networks == []


@pytest.fixture
def work(watching):
    """The names of the costly functions that are called."""
    return watching(
        (FakeTensorMode, "dispatch"),
        (preparing, "optimize"),
        (KernelOp, "described"),
        (tables.Packing, "write"),
        (matrices.Packing, "write"),
    )


def pyramid(x, down, up):
    low = F.max_pool2d(down(x).relu(), 2)
    wide = F.interpolate(up(F.interpolate(low, scale_factor=2)), x.shape[2:], mode="bilinear")
    return torch.cat([wide, x], 1)


def computed_sizes(x, conv):
    y = conv(x)
    n, c, h, w = y.shape
    rows = y.view(n, c // 2, 2 * h * w)[..., : h * w] / w + torch.arange(h * w) * 0.01
    return rows.flatten(1) * h**-0.5, y.sum(1).cumsum(1).view(n, h * w)


def positions(x, table, linear):
    return linear(x + table.weight[: x.shape[1]])[-1] * 2


def perceptron(x, wide, norm, narrow):
    return narrow(norm(F.gelu(wide(x)))).softmax(-1)


# Each one's layers, and shapes of one class.
DYNAMIC = {
    pyramid: (
        lambda: {"down": nn.Conv2d(3, 8, 3, 2, 1), "up": nn.Conv2d(8, 4, 3, padding=1)},
        [(2, 3, 80, 96), (3, 3, 84, 100), (4, 3, 92, 108)],
    ),
    computed_sizes: (
        lambda: {"conv": nn.Conv2d(3, 4, 3)},
        [(2, 3, 40, 50), (3, 3, 43, 54), (5, 3, 47, 52)],
    ),
    positions: (
        lambda: {"table": nn.Embedding(64, 8), "linear": nn.Linear(8, 5)},
        [(2, 40, 8), (3, 47, 8), (2, 64, 8)],
    ),
    perceptron: (
        lambda: {"wide": nn.Linear(9, 32), "norm": nn.LayerNorm(32), "narrow": nn.Linear(32, 5)},
        [(40, 9), (47, 9), (53, 9)],
    ),
}


@pytest.mark.parametrize("body", DYNAMIC, ids=lambda body: body.__name__)
def test_new_sizes_run_no_pass_and_describe_and_pack_nothing(body, networks, work):
    layers, (first, *others) = DYNAMIC[body]
    model = Model(body, **layers())
    fast = compiled(model, dynamic=True)
    assert_same(fast, model, torch.randn(first))
    assert {*work} == {"dispatch", "optimize", "described", "write"}
    work.clear()
    for shape in others:
        assert_same(fast, model, torch.randn(shape))
    assert (len(networks), work) == (1, [])


def test_one_graph_takes_sizes_of_none_and_one():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU())
    fast = compiled(model)
    for rows in 5, 0, 1, 7:
        x = torch.randn(rows, 3)
        torch._dynamo.decorators.mark_unbacked(x, 0)  # or PyTorch would trace anew for 0 and 1
        torch.testing.assert_close(fast(x), model(x))


def test_a_slice_may_come_out_empty():
    model = Model(lambda x, linear: linear(x[2:]).relu().sum(0) + x[:1], linear=nn.Linear(3, 3))
    fast = compiled(model, dynamic=True)
    for rows in 6, 3, 2, 4:
        assert_same(fast, model, torch.randn(rows, 3))


def test_a_graph_that_is_traced_anew_keeps_its_plan_only_if_it_is_the_same(networks):
    def by_size(x):
        return x * 2 if 50 < x.numel() < 99 else x * 3

    fast = compiled(by_size, dynamic=True)
    for width, made in (5, 1), (30, 2), (60, 2):
        assert_same(fast, by_size, torch.randn(2, width))
        assert len(networks) == made


def test_earlier_sizes_change_no_bit():
    model, results = nn.Sequential(nn.Conv2d(16, 16, 3), nn.AdaptiveAvgPool2d(3)), []
    inputs = [torch.randn(2, 16, 5, 7), torch.randn(3, 16, 40, 33)]
    for order in inputs, inputs[::-1]:
        torch.compiler.reset()
        fast = compiled(model, dynamic=True)
        results.append([fast(x) for x in order])
    assert all(map(torch.equal, results[0], results[1][::-1]))


def test_a_resize_is_left_to_pytorch_only_at_the_sizes_that_need_it(left):
    def resize(x):
        return F.interpolate(x, size=74) + 1

    fast = compiled(resize, dynamic=True)
    for length, refusals in (8, 0), (6, 1), (9, 1):
        assert_same(fast, resize, torch.randn(2, 3, length))
        assert len(left()) == refusals


def test_threads_that_meet_a_new_size_plan_once(networks, monkeypatch):
    model, sized, at = small(), [], Template.at
    monkeypatch.setattr(Template, "at", lambda *given: sized.append(given[1]) or at(*given))
    fast = compiled(model, dynamic=True, options={"engine": dnn.Engine(threads=1)})
    fast(torch.randn(2, 3, 6, 7))
    x, together = torch.randn(2, 3, 30, 41), threading.Barrier(4)

    @torch.no_grad()
    def run(_):
        together.wait()
        return fast(x)

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(run, range(4))), [model(x)] * 4)
    assert (len(networks), len(sized)) == (1, 2)


def test_an_input_with_gaps_or_repeats():
    model = small()
    for x in torch.randn(2, 3, 6, 12)[..., 1::2], torch.randn(2, 1, 6, 6).expand(2, 3, 6, 6):
        torch.testing.assert_close(compiled(model)(x), model(x))


def test_the_engine_follows_pytorchs_threads_unless_it_is_given(networks):
    model, x, before = small(), torch.randn(1, 3, 6, 6), torch.get_num_threads()
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            compiled(model)(x)
        compiled(model, options={"engine": dnn.Engine(threads=3), "alg": "direct"})(x)
    finally:
        torch.set_num_threads(before)
    assert [engine.threads for engine in networks] == [1, 2, 3]


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_a_mode_changes_nothing(mode, networks):
    assert_same(compiled(F.relu, mode=mode), F.relu, torch.randn(3))
    assert len(networks) == 1


def test_a_bad_mode_is_named():
    with pytest.raises(Exception, match=r"InvalidArguments.*max-autotun\b"):
        compiled(F.relu, mode="max-autotun")(torch.randn(3))


@pytest.mark.parametrize(
    "options",
    [{"alg": "fast"}, {"precision": "high"}, {"engine": 1}, {"freezng": True}, {"freezing": "no"}],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(Exception, match=f"InvalidArguments.*{next(iter(options))}"):
        compiled(small(), options=options)(torch.randn(1, 3, 6, 6))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_padding_mode_is_part_of_the_convolution(mode, monkeypatch):
    built = []

    def template(program, *rest):
        built.append(optimize(program, Settings()).nodes)
        return Template(program, *rest)

    monkeypatch.setattr(partition, "Template", template)
    conv, x = nn.Conv2d(2, 3, 3, padding=2, padding_mode=mode).eval(), torch.randn(1, 2, 6, 7)
    torch.testing.assert_close(torch.compile(conv, backend=BACKEND)(x), conv(x))
    assert [type(node.op) for nodes in built for node in nodes] == [Convolution]


@pytest.mark.skipif("avx2" not in ISAS, reason="integers may not repay on this CPU")
@pytest.mark.parametrize("given", [None, "full", "fast"])
def test_precision_follows_its_option_or_else_pytorchs_setting(given):
    model, x = Model(lambda x, linear: linear(x), linear=nn.Linear(256, 256)), torch.randn(40, 256)
    options = {"engine": dnn.Engine(isa="avx2")} | ({"precision": given} if given else {})
    fast, expected = compiled(model, options=options), model(x)
    try:
        for setting in "highest", "high", "highest":
            torch.set_float32_matmul_precision(setting)
            error = (fast(x) - expected).norm() / expected.norm()
            assert error < 1e-3
            assert (error > 1e-5) == (given == "fast" if given else setting == "high")
    finally:
        torch.set_float32_matmul_precision("highest")
