"""A converted model under PyTorch's transforms gives what the plain model gives."""

import copy
import io

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad, functional, grad
from torch.testing import assert_close

from pooldnn.integrations.torch import convert, operators
from pooldnn.integrations.torch.plans import Window

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:There is a performance drop"
)

MODULES = [
    (nn.MaxPool1d(3, 2, 1, dilation=2), (2, 2, 7)),
    (nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 4, 5)),
    (nn.AvgPool1d(3, 2, 1, count_include_pad=False), (1, 2, 7)),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True), (1, 2, 4, 5)),
    (nn.AvgPool3d(2, 1, divisor_override=3), (1, 2, 2, 3, 3)),
    (nn.AdaptiveMaxPool2d((2, 3)), (1, 2, 3, 5)),
    (nn.AdaptiveAvgPool1d(3), (2, 2, 5)),
    (nn.AdaptiveAvgPool3d((1, 2, 2)), (1, 2, 2, 3, 3)),
]


def loss(module):
    return lambda x: module(x).pow(3).sum()


def pullback(module, x):
    """The backward pass of a forward pass that saw no transform."""
    y = module(x.requires_grad_())
    return lambda dy: grad(y, x, dy, retain_graph=True)[0], y.detach()


def second_pullback(module, x):
    y = module(x.requires_grad_())
    dy = y.detach().requires_grad_()
    (dx,) = grad(y, x, dy, create_graph=True)
    return lambda ddx: grad(dx, dy, ddx, retain_graph=True)[0], x.detach()


def tangent(function, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))))


TRANSFORMS = {
    "tangent": tangent,
    "vmap": lambda f, x: func.vmap(f, -1)(torch.stack([x, x.cos()], -1)),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),)),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "vectorized": lambda f, x: functional.jacobian(f, x, vectorize=True),
}
USES = {
    "vectorized hessian": lambda m, x: functional.hessian(loss(m), x, vectorize=True),
    "func.hessian": lambda m, x: func.hessian(loss(m))(x),
    "hvp": lambda m, x: functional.hvp(loss(m), x, x.cos()),
    "per-sample": lambda m, x: func.vmap(func.grad(loss(m)))(torch.stack([x, -x])),
    "functionalize": lambda m, x: func.functionalize(m)(x),
}


def assert_same(use, module, shape):
    x = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert_close(use(convert(copy.deepcopy(module)), x.clone()), use(module, x.clone()))


@pytest.mark.parametrize(("module", "shape"), MODULES, ids=str)
@pytest.mark.parametrize("use", USES)
def test_higher_derivatives(use, module, shape):
    assert_same(USES[use], module, shape)


@pytest.mark.parametrize(("module", "shape"), MODULES, ids=str)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "stage", [lambda m, x: (m, x), pullback, second_pullback], ids=["forward", "backward", "second"]
)
def test_each_pass_under_each_transform(stage, transform, module, shape):
    assert_same(lambda m, x: TRANSFORMS[transform](*stage(m, x)), module, shape)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("alg", "plain"), [("max", nn.MaxPool2d), ("avg_include_padding", nn.AvgPool2d)]
)
def test_the_operator_itself_under_each_transform(alg, plain, transform):
    window = Window(alg, (2, 2), (2, 2), (0, 0), (1, 1))
    x = torch.randn(1, 4, 4, 2).permute(0, 3, 1, 2)
    ours = TRANSFORMS[transform](lambda x: operators.pool(x, alg == "max", *window)[0], x)
    assert_close(ours, TRANSFORMS[transform](plain(2), x))


def compiled(module, **options):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", fullgraph=True, **options)


@pytest.mark.parametrize(("module", "shape"), [MODULES[1]], ids=str)
@pytest.mark.parametrize(
    "use",
    [
        lambda m, x: tangent(*pullback(compiled(m), x)),
        lambda m, x: functional.jacobian(compiled(m), x, vectorize=True),
        lambda m, x: compiled(func.vmap(func.grad(loss(m))))(torch.stack([x, -x])),
        lambda m, x: compiled(lambda x: func.jvp(m, (x,), (x.cos(),)))(x),
    ],
    ids=["tangent", "vectorized", "of vmap", "of jvp"],
)
def test_compilation_with_transforms(use, module, shape):
    assert_same(use, module, shape)


@pytest.mark.parametrize(
    "module",
    [
        nn.AdaptiveMaxPool2d(3),
        nn.AdaptiveMaxPool2d((None, 2), return_indices=True),
        nn.AdaptiveAvgPool2d((3, None)),
    ],
    ids=str,
)
def test_one_dynamic_graph_serves_every_size(module):
    def passes(model, x):
        outputs = model(x)
        y = outputs[0] if isinstance(outputs, tuple) else outputs
        return outputs, grad(y, x, y.detach())

    ours = compiled(convert(copy.deepcopy(module)), dynamic=True)
    for side in 7, 9, 10, 60:  # the last has bins too large for a byte to number
        x = torch.randn(2, 4, side, side + 1, requires_grad=True)
        with torch.compiler.set_stance("default" if side == 7 else "fail_on_recompile"):
            assert_close(passes(ours, x), passes(module, x))


@pytest.mark.parametrize(
    ("model", "shape"),
    [*MODULES, (nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.ReLU()), (1, 2, 4, 4))],
    ids=lambda value: type(value).__name__,
)
def test_a_script_has_pytorchs_operators_and_the_model_stays_converted(model, shape):
    model, x, file = convert(copy.deepcopy(model)), torch.randn(shape), io.BytesIO()
    kinds = [type(module) for module in model.modules()]
    torch.jit.save(torch.jit.script(model), file)
    file.seek(0)
    script = torch.jit.load(file)
    assert "pooldnn::" not in str(script.inlined_graph)
    assert_close(script(x), model(x))
    assert [type(module) for module in model.modules()] == kinds
