"""`torch.compile(model, backend="pooldnn")`, beside eager PyTorch."""

import copy
import gc
import tomllib
import weakref
from importlib.metadata import EntryPoint

import pytest
import torch
from networks import resnet18
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import pooldnn as dnn
from pooldnn.graph.graph import contents_of
from pooldnn.graph.network import SharingNetwork
from pooldnn.graph.passes import optimize
from pooldnn.integrations.torch.compiler import partition, specialization
from tools.lowest import PROJECT

_POINTS = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]["entry-points"]
BACKEND = EntryPoint("pooldnn", _POINTS["torch_dynamo_backends"]["pooldnn"], "").load()


@pytest.fixture(autouse=True)
def networks(monkeypatch):
    """The engine of each network that is made."""
    engines = []

    def network(graph, **options):
        engines.append(options["engine"])
        return SharingNetwork(graph, **options)

    monkeypatch.setattr(partition, "SharingNetwork", network)
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield engines


@pytest.fixture
def left(caplog):
    """Gives what was left to PyTorch."""
    caplog.set_level("INFO", "pooldnn.torch")
    return lambda: [line for line in caplog.messages if line.startswith("PyTorch runs")]


class Model(nn.Module):
    def __init__(self, body, **layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleDict(layers)
        self.eval()

    def forward(self, x):
        return self.body(x, **self.layers)


def small():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)).eval()


def compiled(model, **options):
    return torch.compile(model, backend=BACKEND, fullgraph=True, **options)


def assert_same(fast, model, x):
    """The results, their strides, and what becomes of the input."""
    ours, theirs = x.clone(), x.clone()
    got, expected = tree_leaves((fast(ours), ours)), tree_leaves((model(theirs), theirs))
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)
    for a, b in zip(got, expected, strict=True):
        assert a.squeeze().stride() == b.squeeze().stride()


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


def test_random_numbers_are_not_constants():
    fast, x = compiled(lambda x: x + torch.rand(2, 3)), torch.zeros(2, 3)
    assert not torch.equal(fast(x), fast(x))


def test_gradients_are_pytorchs(networks):
    model, x = small(), torch.randn(1, 3, 6, 6)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(each(x).sum(), model[0].weight) for each in (compiled(model), model)
        )
    torch.testing.assert_close(ours, theirs)
    assert networks == []


def step(model):
    model[0].weight.grad = torch.ones_like(model[0].weight)
    torch.optim.SGD(model.parameters(), 0.1).step()


def test_changed_weights_are_noticed(networks):
    model, x = small(), torch.randn(1, 3, 6, 6)
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model.load_state_dict(small().state_dict()),
        lambda: model.load_state_dict(small().state_dict(), assign=True),
        lambda: model[0].weight[3, 1, 1, 1].add_(1),
        lambda: setattr(model[0].weight, "data", torch.randn(8, 3, 3, 3)),
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_var.numpy().fill(3),
        lambda: step(model),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert_same(fast, model, x)
        assert_same(fast, model, x)
        assert len(networks) == count


def test_weights_that_never_hold_still_are_not_planned_for(networks):
    with torch.inference_mode():  # whose tensors count no writes
        model, x = small(), torch.randn(1, 3, 6, 6)
        fast = compiled(model)
        for _ in range(8):
            model[0].weight.add_(0.1)
            assert_same(fast, model, x)
        assert len(networks) == 3
        assert_same(fast, model, x)
        assert len(networks) == 4


def test_training_statistics_are_updated():
    ours, x = small().train(), torch.randn(2, 3, 6, 6)
    theirs, fast = copy.deepcopy(ours), compiled(ours)
    for _ in range(2):
        assert_same(fast, theirs, x)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_models_of_one_class_keep_their_own_weights_and_can_be_freed(networks):
    models, x = [small(), small()], torch.randn(1, 3, 6, 6)
    for index in 0, 1, 0, 1:
        assert_same(compiled(models[index]), models[index], x)
    assert len(networks) == 2
    weight = weakref.ref(models.pop()[0].weight.untyped_storage())
    gc.collect()
    assert weight() is None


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


@pytest.mark.parametrize("options", [{"alg": "fast"}, {"engine": 1}, {"threads": 2}], ids=str)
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
