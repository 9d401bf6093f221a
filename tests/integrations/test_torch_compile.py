"""`torch.compile(model, backend="pooldnn")`, beside eager PyTorch."""

import pytest
import torch
import torch_compiling
from networks import resnet18
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch_compiling import BACKEND, Model, assert_same, compiled, small

import pooldnn as dnn
from pooldnn.graph.graph import contents_of
from pooldnn.graph.network import SharingNetwork
from pooldnn.graph.passes import optimize
from pooldnn.integrations.torch.compiler import partition, specialization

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
    in_place: lambda: {"conv": nn.Conv2d(4, 4, 1)},
}


@pytest.mark.parametrize("body", MODELS, ids=lambda body: body.__name__)
def test_operators_go_into_one_network(body, networks, left):
    model = Model(body, **MODELS[body]())
    for parameter in model.parameters():
        parameter.normal_(0, 0.5)
    assert_same(compiled(model), model, torch.randn(2, 4, 6, 8))
    assert (len(networks), left()) == (1, [])


def test_pytorch_runs_the_rest_between_networks(networks, left):
    def body(x, first, second):
        features = first(x).flatten(1)
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        return features, second(features.cumsum(1) + features), indices, pooled.double() * 2

    model = Model(body, first=nn.Conv2d(3, 2, 3), second=nn.Linear(8, 3))
    assert_same(compiled(model), model, torch.randn(2, 3, 4, 4))
    assert len(networks) == 2
    assert any("cumsum" in line for line in left())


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


def test_pytorch_runs_what_fails_to_become_a_network(monkeypatch, left):
    monkeypatch.setattr(partition, "SharingNetwork", lambda *_, **__: 1 / 0)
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
    assert len(networks) == 4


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


def test_dynamic_shapes_keep_the_latest_plans(networks, monkeypatch):
    monkeypatch.setattr(specialization, "PLANS_KEPT", 2)
    model = Model(lambda x, conv: conv(x).flatten(1) / x.shape[-1], conv=nn.Conv2d(3, 4, 1))
    fast = compiled(model, dynamic=True)
    for side, made in (5, 1), (6, 2), (5, 2), (7, 3), (5, 3), (6, 4):
        assert_same(fast, model, torch.randn(2, 3, 4, side))
        assert len(networks) == made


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
    "options", [{"alg": "fast"}, {"engine": 1}, {"freezng": True}, {"freezing": "no"}], ids=str
)
def test_a_bad_option_is_named(options):
    with pytest.raises(Exception, match=f"InvalidArguments.*{next(iter(options))}"):
        compiled(small(), options=options)(torch.randn(1, 3, 6, 6))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_padding_mode_is_part_of_the_convolution(mode, monkeypatch):
    built = []

    def network(graph, **options):
        built.append(optimize(contents_of(graph)).nodes)
        return SharingNetwork(graph, **options)

    monkeypatch.setattr(partition, "SharingNetwork", network)
    conv, x = nn.Conv2d(2, 3, 3, padding=2, padding_mode=mode).eval(), torch.randn(1, 2, 6, 7)
    torch.testing.assert_close(torch.compile(conv, backend=BACKEND)(x), conv(x))
    assert [type(node.op) for nodes in built for node in nodes] == [dnn.ConvolutionDesc]
