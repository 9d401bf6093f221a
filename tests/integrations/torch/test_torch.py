import copy
import ctypes as ct
import io
import pickle
from itertools import permutations

import numpy as np
import pytest
import torch
import torch_networks as networks
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import pooldnn as dnn
from pooldnn.integrations.torch import convert, operators, plans, torch_threads
from pooldnn.integrations.torch.plans import Window


@pytest.fixture
def ran(monkeypatch):
    """The names of the implementations that run."""
    names, run = [], torch_threads.OnTorchThreads.__call__

    def recording(runner, **tensors):
        names.append(runner.primitive.pd.impl_name)
        run(runner, **tensors)

    monkeypatch.setattr(torch_threads.OnTorchThreads, "__call__", recording)
    return names


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def converted(model):
    return convert(copy.deepcopy(model))


def forward_and_backward(model, x):
    x = x.detach().requires_grad_()
    outputs = model(x)
    y = outputs[0] if isinstance(outputs, tuple) else outputs
    weights = torch.linspace(-1, 1, y.numel()).view(y.shape).bfloat16().to(y.dtype)
    return outputs, torch.autograd.grad(y, [x, *model.parameters()], weights)


def laid_out(x, channels_last):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x


MODULES = [
    (nn.MaxPool1d(3, 2, 1, dilation=2, return_indices=True), (2, 3, 17), False),
    (nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 5, 10, 11), False),
    (nn.MaxPool2d((2, 3), return_indices=True), (2, 5, 9, 11), True),
    (nn.MaxPool2d([2], return_indices=True), (5, 8, 8), False),
    (nn.MaxPool3d(2, padding=1, ceil_mode=True), (1, 3, 5, 5, 6), True),
    (nn.AvgPool1d(4, 3, 2, count_include_pad=False), (3, 14), False),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 5, 10, 11), True),
    (nn.AvgPool3d(2, 1, divisor_override=3), (1, 2, 3, 4, 5), False),
    (nn.AvgPool3d(2), (1, 3, 4, 4, 5), True),
    (nn.AdaptiveMaxPool1d(5), (2, 3, 13), False),
    (nn.AdaptiveMaxPool2d(1, return_indices=True), (2, 3, 17, 17), False),
    (nn.AdaptiveMaxPool3d((2, None, 3), return_indices=True), (1, 3, 5, 2, 7), True),
    (nn.AdaptiveAvgPool1d(9), (2, 3, 4), False),
    (nn.AdaptiveAvgPool2d((None, 3)), (2, 5, 4, 8), True),
    (nn.AdaptiveAvgPool3d(2), (2, 3, 2, 3, 4), True),
]


@pytest.mark.parametrize(("module", "shape", "channels_last"), MODULES, ids=str)
def test_modules_match_pytorch(module, shape, channels_last, ran):
    x = laid_out(torch.randn(shape).relu(), channels_last)  # the zeros are ties
    ours, theirs = (forward_and_backward(model, x) for model in (converted(module), module))
    assert_close(ours, theirs)
    assert_close(ours[0], theirs[0], check_stride=True)
    assert len(ran) == 2
    assert "ref:any" not in ran


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("module", [nn.MaxPool2d(3, 2), nn.AvgPool2d(3, 2)], ids=str)
def test_dtypes_round_once(module, dtype, ran):
    x = laid_out(torch.randn(1, 9, 7, 7).to(dtype), dtype == torch.bfloat16)
    y, (dx,) = forward_and_backward(converted(module), x)
    expected_y, (expected_dx,) = forward_and_backward(module, x.double())
    assert_close((y, dx), (expected_y.to(dtype), expected_dx.to(dtype)))
    assert len(ran) == 2


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("network", [networks.resnet18, networks.vgg])
def test_networks_keep_their_outputs_and_gradients(network, channels_last, ran):
    model = network(width=16, classes=5)
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
    x = laid_out(torch.randn(2, 3, 64, 64), channels_last)
    ours, theirs = forward_and_backward(converted(model), x), forward_and_backward(model, x)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert len(ran) == 2 * sum("Pool" in type(module).__name__ for module in model.modules())
    assert "ref:any" not in ran


@pytest.mark.parametrize("channels_last", [False, True])
def test_dense_tensors_are_not_copied(channels_last, monkeypatch):
    seen = {}
    monkeypatch.setattr(
        torch_threads.OnTorchThreads, "__call__", lambda _, **tensors: seen.update(tensors)
    )
    x = laid_out(torch.randn(2, 5, 9, 11).bfloat16(), channels_last)
    y = convert(nn.MaxPool2d(2))(x)
    assert (seen["src"].data_ptr(), seen["dst"].data_ptr()) == (x.data_ptr(), y.data_ptr())


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("module", [nn.MaxPool1d(2), nn.AvgPool1d(2), nn.MaxPool2d(2)], ids=str)
def test_any_order_of_axes_gives_pytorchs_strides(module, trains):
    """Code that pools a transposed sequence and then calls `view` depends on them."""
    shape = (2, 3, 4, 6)[: 4 if isinstance(module, nn.MaxPool2d) else 3]
    for order in permutations(range(len(shape))):
        x = torch.empty_permuted(shape, order).normal_().requires_grad_(trains)
        assert_close(converted(module)(x), module(x), check_stride=True)
        if trains:
            assert_close(*(forward_and_backward(each, x) for each in (converted(module), module)))


def test_slices_and_broadcast_gradients():
    x = laid_out(torch.randn(2, 8, 9, 9), True).requires_grad_()
    results = []
    for module in nn.AvgPool2d(2), convert(nn.AvgPool2d(2)):
        y = module(x[:, 2:6, 1:])
        results.append((y, *torch.autograd.grad(y.sum(), x)))
    assert_close(*results, check_stride=True)


@pytest.mark.parametrize("module", [nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(3, 2, 1)], ids=str)
def test_second_derivatives(module):
    x = torch.randn(1, 2, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(converted(module), x)
    assert torch.autograd.gradgradcheck(converted(module), x)


@pytest.mark.parametrize(
    ("window", "channels_last"),
    [
        (Window("max", (3, 3), (2, 2), (1, 1), (1, 1), ceil_mode=True), False),
        (Window("avg_exclude_padding", output_size=(4, 3)), True),
        (Window("max", (3,), (2,), (1,), (1,)), True),
    ],
)
def test_opcheck(window, channels_last):
    shape = (2, 5, 10, 11)[: 2 + len(window.kernel or window.output_size)]
    x = laid_out(torch.randn(shape), channels_last).requires_grad_()
    is_max = window.alg == "max"
    torch.library.opcheck(operators.pool, (x, is_max, *window))
    y, workspace = operators.pool(x, is_max, *window)
    dy = torch.randn_like(y).requires_grad_()
    torch.library.opcheck(operators.pool_backward, (dy, workspace, x.shape, channels_last, *window))
    if is_max:
        torch.library.opcheck(operators.indices, (workspace, x.shape, *window))


def test_modes_and_the_profiler_see_the_operators():
    module, x, seen = convert(nn.MaxPool2d(2)), torch.randn(1, 2, 4, 4), set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator.name())
            return operator(*args, **kwargs or {})

    with Recording():
        observed = forward_and_backward(module, x)
    with torch.autograd.profiler.profile() as profile:
        forward_and_backward(module, x)
    assert_close(observed, forward_and_backward(module, x))
    for names in seen, {event.name for event in profile.function_events}:
        assert {"pooldnn::pool", "pooldnn::pool_backward"} <= names


def with_repacked_tensors(module, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, torch.Tensor.clone):
        return module(x)


@pytest.mark.parametrize(
    "use",
    [
        lambda module, x: module(torch.complex(x, x).conj().imag),
        lambda module, x: module(x).relu_(),
        lambda module, x: checkpoint(module, x, use_reentrant=False),
        with_repacked_tensors,
    ],
    ids=["lazy negation", "in place", "checkpoint", "saved tensor hooks"],
)
def test_autograd_features_give_pytorchs_gradients(use):
    x, results = laid_out(torch.randn(2, 3, 6, 6), True).requires_grad_(), []
    for module in nn.MaxPool2d(3, 2), convert(nn.MaxPool2d(3, 2)):
        y = use(module, x)
        results.append((y, *torch.autograd.grad(y.square().sum(), x)))
    assert_close(*results)


def test_a_gradient_of_the_wrong_shape_is_refused():
    window = Window("max", (2,), (2,), (0,), (1,))
    y, workspace = operators.pool(torch.randn(1, 1, 8), True, *window)
    for dy, winners in (y[..., 1:], workspace), (y, workspace[..., 1:]):
        with pytest.raises(dnn.InvalidArguments, match="not from pooling"):
            operators.pool_backward(dy, winners, (1, 1, 8), False, *window)


def small_model():
    layers = nn.Conv2d(3, 5, 1), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers)


def test_compile_keeps_one_graph_for_every_size(ran):
    model = small_model()
    compiled = torch.compile(converted(model), backend="aot_eager", fullgraph=True, dynamic=True)
    for side, stance in (10, "default"), (13, "fail_on_recompile"):
        x = torch.randn(2, 3, side, 11)
        with torch.compiler.set_stance(stance):
            assert_close(forward_and_backward(compiled, x), forward_and_backward(model, x))
    assert len(ran) == 8


def test_state_dicts_pickles_and_hooks(ran):
    model, x, calls = small_model(), torch.randn(2, 3, 10, 11), []
    expected, state, printed = model(x), model.state_dict(), str(model)
    with model[1].register_forward_hook(lambda *_: calls.append(1)):
        assert convert(convert(model)) is model
        model(x)
    assert (calls, str(model)) == ([1], printed)
    model.load_state_dict(state)
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for restored in pickle.loads(pickle.dumps(model)), torch.load(file, weights_only=False):
        assert_close(restored(x), expected)
    assert len(ran) == 6


def test_settings_and_sizes_may_change_between_calls(ran):
    theirs, ours = nn.AvgPool2d([2, 2], 2), convert(nn.AvgPool2d([2, 2], np.int64(2)))
    for height, ceil_mode, side in (2, False, 8), (3, False, 8), (3, True, 8), (3, True, 9):
        for module in theirs, ours:
            module.kernel_size[0], module.ceil_mode = height, ceil_mode
        x = torch.randn(1, 2, side, side)
        assert_close(ours(x), theirs(x))
    assert len(ran) == 4


def test_subclasses_are_left_alone():
    class Mine(nn.MaxPool2d):
        pass

    assert type(convert(Mine(2))) is Mine
    with pytest.raises(dnn.InvalidArguments, match="model"):
        convert(torch.max_pool2d)


def autocast(module, x):
    with torch.autocast("cpu"):
        return module(x.bfloat16())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "use",
    [
        lambda module, x: module(x.to("meta")).shape,
        lambda module, x: module(x.long()),
        lambda module, x: module(x[:0]),
        lambda module, x: torch.vmap(module)(x),
        lambda module, x: torch.func.grad(lambda x: module(x).sum())(x),
        lambda module, x: torch.fx.symbolic_trace(nn.Sequential(module))(x),
        lambda module, x: torch.jit.script(nn.Sequential(module))(x),
        lambda module, x: torch.export.export(module, (x,)).module()(x),
        autocast,
    ],
    ids=["meta", "int64", "empty", "vmap", "grad", "fx", "script", "export", "autocast"],
)
def test_what_is_not_covered_goes_to_pytorch(use, ran):
    module, x = nn.AvgPool3d(2), torch.randn(2, 3, 4, 4, 4)
    assert_close(use(converted(module), x), use(module, x))
    assert ran == []


@pytest.mark.parametrize(
    "module",
    [
        nn.MaxPool2d(5),
        nn.MaxPool2d(2, padding=2),
        nn.MaxPool2d((2, 2, 2)),
        nn.MaxPool2d(2.0),
        nn.AvgPool2d(2, divisor_override=0),
        nn.AvgPool2d(2, divisor_override=2.5),
        nn.AdaptiveAvgPool2d(-1),
    ],
    ids=str,
)
def test_mistakes_get_pytorchs_own_error(module):
    x = torch.randn(1, 2, 4, 4)
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        module(x)
    with pytest.raises(theirs.type) as ours:
        converted(module)(x)
    assert str(ours.value) == str(theirs.value)


def test_shares_run_on_pytorchs_threads(monkeypatch):
    signature = ct.CFUNCTYPE(ct.c_int32, *[ct.c_int64] * 3, ct.c_void_p, ct.c_void_p)
    counts, parallel_for = [], signature(torch_threads.PARALLEL_FOR)

    @signature
    def recording(begin, end, *others):
        counts.append(end)
        return parallel_for(begin, end, *others)

    monkeypatch.setattr(torch_threads, "PARALLEL_FOR", ct.cast(recording, ct.c_void_p).value)
    monkeypatch.setattr(plans, "forward", plans.Forward)  # no kept plan may hold that address
    x = torch.randn(4, 32, 64, 64)
    for threads in 1, 2, 3:
        torch.set_num_threads(threads)
        assert torch.equal(convert(nn.MaxPool2d(2))(x), torch.max_pool2d(x, 2))
    assert counts == [2, 3]
