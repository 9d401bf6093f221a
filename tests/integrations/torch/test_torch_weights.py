"""A compiled model follows every write to its weights, and plans only when that pays."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import torch_compiling
from torch import nn
from torch_compiling import Model, assert_same, compiled, small

from pooldnn.integrations.torch.compiler import weights
from pooldnn.integrations.torch.compiler.weights import CALLS_THAT_REPAY_A_PLAN
from pooldnn.matrix_product.weights import Packing

networks = torch_compiling.networks


def hold_still(fast, x):
    for _ in range(CALLS_THAT_REPAY_A_PLAN):
        fast(x)


def step(model):
    model[0].weight.grad = torch.ones_like(model[0].weight)
    torch.optim.SGD(model.parameters(), 0.1).step()


def swap_two(array):
    array.flat[[5, 6]] = array.flat[[6, 5]]


def test_every_way_to_write_is_noticed(networks):
    model, x = small(), torch.randn(1, 3, 6, 6)
    fast, (conv, norm, _) = compiled(model), model
    early_view = conv.weight.detach().numpy()
    changes = [
        lambda: None,
        lambda: swap_two(early_view),
        lambda: conv.weight[3, 1, 1, 1].add_(1),
        lambda: conv.weight.data[5, 2, 0, 1].add_(1),
        lambda: norm.running_var.numpy().fill(3),
        lambda: step(model),
        lambda: model.load_state_dict(small().state_dict()),
        lambda: model.load_state_dict(small().state_dict(), assign=True),
        lambda: setattr(conv.weight, "data", torch.randn(8, 3, 3, 3)),
        lambda: torch.utils.swap_tensors(conv.weight, small()[0].weight),
        lambda: setattr(conv.weight, "data", conv.weight.data.mT),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert_same(fast, model, x)
        hold_still(fast, x)
        assert len(networks) == count


@pytest.mark.parametrize("stride", [1, 3], ids=["dense", "gaps"])
def test_one_element_of_a_large_inference_tensor_is_noticed(stride, networks):
    with torch.inference_mode():  # whose tensors count no writes
        model, x = nn.Sequential(nn.Linear(301, 200)), torch.ones(1, 301)
        model[0].weight = weight = nn.Parameter(torch.randn(200, 301 * stride)[:, ::stride])
        fast = compiled(model)
        for index in (0, 0), (77, 123), (-1, -1):
            hold_still(fast, x)
            weight[index] += 1
            assert_same(fast, model, x)
    assert len(networks) == 4


def test_a_buffer_that_changes_its_shape_in_place_is_noticed():
    model, x = Model(lambda x: x * model.table.cumsum(0)[-1].sum()), torch.ones(3)
    model.table = nn.Buffer(torch.randn(4, 6))
    torch._dynamo.mark_dynamic(model.table, (0, 1))
    with torch._dynamo.config.patch(force_nn_module_property_static_shapes=False):
        fast = compiled(model)
        for shape in (4, 6), (6, 4), (5, 3):
            model.table.resize_(shape)
            assert_same(fast, model, x)
            hold_still(fast, x)


def test_an_array_that_the_graph_holds_is_read_on_each_call():
    array = np.ones(3, np.float32)
    scaled = torch.compiler.allow_in_graph(lambda x: x * torch.from_numpy(array))
    fast = compiled(lambda x: scaled(x))
    for _ in range(2):
        assert_same(fast, scaled, torch.ones(3))
        array[1] += 1


def test_only_what_networks_copy_is_read(monkeypatch):
    lengths, digester = [], weights.Digester
    monkeypatch.setattr(weights, "Digester", lambda n, isa: lengths.extend(n) or digester(n, isa))
    model = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 2, bias=False))
    fast = compiled(model)
    for _ in range(2):
        assert_same(fast, model, torch.tensor([7, 8]))
        model[0].weight.data[7] += 1
    assert lengths == [model[1].weight.nbytes]


@pytest.mark.parametrize(
    ("rows", "freezing", "packs"), [(1, False, False), (1, True, True), (2, False, True)]
)
def test_one_row_reads_a_large_matrix_in_place(rows, freezing, packs, monkeypatch):
    packed, write = [], Packing.write
    monkeypatch.setattr(Packing, "write", lambda *given: packed.append(write(*given)))
    model = nn.Sequential(nn.Linear(1024, 512))
    fast = compiled(model, dynamic=True, options={"freezing": freezing})
    assert_same(fast, model, torch.randn(rows, 1024))
    assert bool(packed) == packs


def test_weights_may_outgrow_the_16_bits_that_held_them():
    model, x = nn.Sequential(nn.Linear(40, 30)).bfloat16().float(), torch.randn(3, 40)
    fast = compiled(model)
    assert_same(fast, model, x)
    model[0].weight.normal_()
    assert_same(fast, model, x)


def test_freezing_reads_no_weight_and_binds_no_other_compilation(monkeypatch, networks):
    models, x = [small(), small()], torch.randn(1, 3, 6, 6)
    with monkeypatch.context() as patch:
        patch.delattr(weights, "Digester")
        for model in models * 2:
            assert_same(compiled(model, options={"freezing": True}), model, x)
    assert len(networks) == 2
    for _ in range(2):
        assert_same(compiled(model), model, x)
        model[0].weight.data[1, 1] += 1


def test_a_reset_lets_frozen_weights_change():
    model, x = small(), torch.randn(1, 3, 6, 6)
    fast = compiled(model, options={"freezing": True})
    for _ in range(3):
        assert_same(fast, model, x)
        model[0].weight.data[1, 1] += 1
        torch.compiler.reset()


def test_weights_that_never_hold_still_are_not_planned_for(networks):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False)), torch.randn(1, 3, 6, 6)
    fast = compiled(model)
    for _ in range(8):
        model[0].weight.add_(0.1)
        assert_same(fast, model, x)
    assert len(networks) == 2
    assert_same(fast, model, x)
    assert len(networks) == 3


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.state = nn.Linear(3, 3), nn.Buffer(torch.zeros(2, 3))

    def forward(self, x):
        self.state = torch.tanh(self.linear(x) + self.state)
        return self.state


def test_a_rebound_buffer_becomes_an_input(networks):
    ours = Recurrent()
    theirs, fast = copy.deepcopy(ours), compiled(ours)
    for _ in range(2 * CALLS_THAT_REPAY_A_PLAN):
        assert_same(fast, theirs, torch.randn(2, 3))
    assert len(networks) == 3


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
    hold_still(compiled(models[1]), x)
    weight = weakref.ref(models.pop()[0].weight.untyped_storage())
    gc.collect()
    assert weight() is None
