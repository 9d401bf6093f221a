"""What is written in place, what is copied, and how memory is shared."""

import itertools

import numpy as np
import pytest
from twins import Twins, operations

import pooldnn as dnn
from pooldnn.graph.lowering.locations import Buffer, Location
from pooldnn.graph.network import steps_of


def test_only_the_ends_are_planar_and_nothing_is_copied(t):
    net = t.output(t.conv(t.conv(t.input(1, 3, 6, 6), 8, 3), 4)).check()
    descs = [step.descriptor() for step in steps_of(net)]
    layouts = [(desc.src_desc.tag, desc.dst_desc.tag) for desc in descs]
    assert layouts == [("nchw", "nhwc"), ("nhwc", "nchw")]


@pytest.mark.parametrize("nested", [True, False])
def test_a_dense_block_grows_in_one_buffer(t, plain, nested):
    parts = [t.conv(t.input(2, 3, 4, 4), 4)]
    joined = parts[0]
    for _ in range(3):
        parts.append(t.conv(joined, 4))
        joined = t.concat([joined, parts[-1]] if nested else parts)
    net = t.output(t.conv(joined, 2)).check(plain)
    assert operations(net) == ["convolution"] * 5
    assert net.memory_bytes == joined.value.nbytes


def test_halves_of_one_result_are_joined_in_place(t):
    y = t.conv(t.input(1, 3, 4, 4), 8)
    left, right = t.slice(y, 1, 0, 4), t.slice(y, 1, 4, 8)
    joined = t.concat([left, right, t.binary("add", t.conv(right, 4), right)])
    assert "copy" not in operations(t.output(t.conv(joined, 2)).check())


def test_heads_write_into_the_output(t, plain):
    heads = [t.reshape(t.conv(t.input(2, 3, n, n), 4), 2, 4, -1) for n in (2, 3)]
    net = t.output(t.concat(heads, 2)).check(plain)
    assert (operations(net), net.memory_bytes) == (["convolution"] * 2, 0)


def test_a_value_joined_with_itself_and_an_input(t):
    x = t.input(2, 3, 4, 4)
    r = t.conv(x, 3)
    t.output(t.unary("relu", t.concat([r, x, r])), t.binary("mul", t.binary("add", r, x), r))
    assert operations(t.check()).count("copy") == 2


def test_permutes_around_a_matrix_product_are_free(t, plain):
    x = t.conv(t.input(1, 3, 4, 5), 8)
    rows = t.dense(t.reshape(t.transpose(x, 0, 2, 3, 1), 20, 8), 8)
    y = t.binary("add", t.transpose(t.reshape(rows, 1, 4, 5, 8), 0, 3, 1, 2), x)
    assert "copy" not in operations(t.output(t.conv(y, 2)).check(plain))


def test_a_channel_shuffle_is_one_copy(t):
    y = t.reshape(t.conv(t.input(1, 3, 4, 4), 6), 1, 2, 3, 4, 4)
    y = t.reshape(t.transpose(y, 0, 2, 1, 3, 4), 1, 6, 4, 4)
    assert operations(t.output(t.conv(y, 2)).check()) == ["convolution", "copy", "convolution"]


def test_pixels_of_1024_bytes_are_spread(t):
    net = t.output(t.conv(t.conv(t.input(1, 3, 2, 2), 256), 2)).check()
    assert steps_of(net)[0].dst.strides[1:] == (1, 2 * 272, 272)


def test_a_chain_needs_two_buffers(t, plain):
    y = t.input(1, 4, 4, 4)
    for _ in range(8):
        y = t.conv(y, 4)
    assert t.output(y).check(plain).memory_bytes == 2 * y.value.nbytes


def test_a_copy_of_seven_axes(t, plain):
    t.output(t.transpose(t.input(2, 3, 2, 2, 3, 2, 2), 6, 5, 4, 3, 2, 1, 0)).check(plain)


def test_reshapes_are_views_exactly_where_numpys_are():
    shapes = [(24,), (4, 6), (6, 4), (2, 12), (3, 8), (2, 3, 4), (4, 1, 3, 2), (2, 2, 2, 3)]
    whole = np.arange(48, dtype=np.int8)
    for old, new, step in itertools.product(shapes, shapes, (1, -2)):
        for axes in itertools.permutations(range(len(old))):
            array = whole[::step][:24].reshape(old).transpose(axes)
            ours = Location(Buffer(), "s8", array.shape, array.strides).reshaped(new)
            theirs = array.reshape(new)
            is_view = np.shares_memory(theirs, whole)
            assert (ours and ours.strides) == (
                Location(Buffer(), "s8", new, theirs.strides).strides if is_view else None
            )


def grow(t, values):
    """One more node on values of four axes."""
    rng = t.rng
    x = values[-1 - min(rng.geometric(0.5) - 1, len(values) - 1)]
    axis = int(rng.integers(4))

    def like(free):
        fits = [v for v in values if all(v.shape[i] == x.shape[i] for i in range(4) if i != free)]
        return fits[rng.integers(len(fits))]

    match int(rng.integers(11)):
        case 0 | 1:
            return t.conv(x, int(rng.choice([x.shape[1], 4])), *[(1, 0), (3, 1)][axis % 2])
        case 2:
            return t.pool(x, ["max", "avg_exclude_padding"][axis % 2], 3, 1 + axis // 3, 1)
        case 3:
            return t.unary(["relu", "tanh"][axis % 2], x) if axis else t.softmax(x, 1)
        case 4:
            return t.binary(["add", "sub", "maximum", "add"][axis], x, like(None))
        case 5:
            return t.binary(["mul", "add"][axis % 2], x, t.normal(x.shape[1]))
        case 6 | 7 if x.value.size < 2000:
            axis = axis if rng.random() < 0.4 else 1
            return t.concat([x, like(axis), like(axis)][: rng.integers(2, 4)][::-1], axis)
        case 8:
            return t.transpose(x, *rng.permutation(4).tolist())
        case 9:
            return t.reshape(x, *rng.permutation(x.shape).tolist())
    return t.slice(x, axis, x.shape[axis] // 2, None, int(rng.choice([1, 1, 2, -1])))


def random_twins(seed):
    t = Twins(seed)
    values = [t.input(1 + seed % 2, 4, 3, 4)]
    for _ in range(14):
        values.append(grow(t, values))
    return t.output(values[-1], *(values[i] for i in t.rng.integers(15, size=seed % 3)))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed, plain):
    random_twins(seed).check(plain if seed > 1 else dnn.Engine(threads=2))
