"""Every tuned family on every ISA that runs here, against the reference and PyTorch.

Each run has its buffers beside a guard page on one side, then on the other, then misaligned.
"""

import numpy as np
import pytest
from pooling_checks import BEST_ISA, assert_gives, check_on_random_data, tensor

import pooldnn as dnn
from tools.fuzz import pooling
from tools.fuzz.pooling_oracle import Oracle
from tools.fuzz.running import ISAS, engine_for, exercise, tuned_acceptors

SEEDS_AN_ISA = 45


def around_a_vector(isa, dtype):
    lanes = ISAS[isa].vector_bytes // np.dtype(dtype).itemsize
    return [1, lanes - 1, lanes, lanes + 1, 2 * lanes + 1]


def may_be_left_to_the_reference(desc):
    """Stated apart from the gates, so that one which starts to refuse more is noticed."""
    src, dst = desc.src, desc.dst_desc
    only_compares = desc.alg in ("max", "min") and src.dtype == dst.dtype
    only_compares &= desc.attr == dnn.Attributes()
    is_wide = src.dtype in ("s64", "u64", "u32") or dst.dtype in ("u64", "u32")
    block, operands = src.block or dst.block, [op.operand for op in desc.attr.post_ops]
    return (
        (desc.alg == "lp" and (desc.p not in (1, 2) or desc.prop == "backward_data"))
        or (is_wide and not only_compares)
        or (dst.dtype == "bool" != src.dtype)
        or any(md and md.block not in (None, block) for md in (dst, *operands))
        or (src.block != dst.block and src.dims[1] % block != 0)
    )


@pytest.mark.parametrize("number", range(SEEDS_AN_ISA))
@pytest.mark.parametrize("isa", ISAS)
def test_random_problem(isa, number):
    problem = pooling.generate(list(ISAS).index(isa) * SEEDS_AN_ISA + number)
    oracle, tuned = Oracle(problem), tuned_acceptors(problem.desc, engine_for(isa, threads=3))
    for pd in tuned:
        assert pd.impl_name.endswith(f":{ISAS[isa].name}")
        exercise(pd, problem, oracle)
    if not tuned:
        assert may_be_left_to_the_reference(problem.desc), problem.summary()
        exercise(dnn.PrimitiveDesc(problem.desc, impl="ref"), problem, oracle)


@pytest.mark.parametrize(
    ("alg", "dtype", "stride", "family"),
    [
        ("max", "float32", 2, "vec_nchw"),
        ("max", "uint8", 1, "vec_nchw"),
        ("avg_include_padding", "float32", 2, "jit_planar"),
        ("avg_exclude_padding", "float32", 1, "jit_planar"),
    ],
)
@pytest.mark.parametrize("isa", ISAS)
def test_widths_around_the_vector_length(isa, alg, dtype, stride, family):
    for outputs in around_a_vector(isa, dtype):
        src = tensor((1, 2, 5, outputs * stride), dtype)
        desc = dnn.PoolingDesc(alg=alg, src=src, kernel=3, stride=stride, padding=1)
        check_on_random_data(desc, isa, family)


@pytest.mark.parametrize("layout", ["channels_last", "blocked"])
@pytest.mark.parametrize(("alg", "dtype"), [("max", "float32"), ("avg_exclude_padding", "int8")])
@pytest.mark.parametrize("isa", ISAS)
def test_channel_tails(isa, alg, dtype, layout):
    for channels in around_a_vector(isa, dtype):
        src = tensor((2, max(channels, 2), 4, 5), dtype, layout)  # one channel is planar too
        desc = dnn.PoolingDesc(alg=alg, src=src, kernel=3, stride=2, padding=1)
        check_on_random_data(desc, isa, "jit_blocked")


def test_kernel_1_with_the_largest_dilation_returns_the_input():
    assert_gives([3, -1, 2], np.float32([3, -1, 2]), alg="max", kernel=1, dilation=2**31 - 1)


def test_the_largest_kernel_costs_only_its_real_taps():
    window = {"kernel": 2**31 - 1, "stride": 1, "padding": "same"}
    assert_gives([4, 4, 4], np.float32([3, -1, 2]), alg="sum", **window)


@pytest.mark.parametrize("alg", ["avg_include_padding", "sum", "lp"])
def test_a_window_of_padding_gives_zero(alg):
    assert_gives([0, 5, 0, 0], np.float32([5]), alg=alg, kernel=1, padding=[(1, 2)])


@pytest.mark.parametrize("rows", [1, 9])
def test_dilated_rows_that_all_lie_in_the_padding_are_not_read(rows):
    window = {"kernel": (4, 2), "stride": 1, "dilation": (3, 1), "padding": [14, 0]}
    desc = dnn.PoolingDesc(alg="sum", src=tensor((1, 2, rows, 20)), **window)
    check_on_random_data(desc, BEST_ISA, "jit_planar")


@pytest.mark.parametrize("kernel", [2, 40])
@pytest.mark.parametrize("poison", [1e20, np.inf, np.nan])
def test_one_value_does_not_reach_later_sums(kernel, poison):
    x = np.float32([poison, *[1] * 99])
    assert_gives([poison, *[kernel] * (100 - kernel)], x, alg="sum", kernel=kernel, stride=1)


def test_a_norm_neither_overflows_nor_underflows():
    x = np.float32([3, -4, 3, -4]) * np.float32([2**80, 2**80, 2**-90, 2**-90])
    assert_gives([5 * 2.0**80, 5 * 2.0**-90], x, alg="lp", kernel=2)


@pytest.mark.parametrize(("dst", "expected"), [("s64", 3 * (2**31 - 1)), ("s32", 2**31 - 1)])
def test_an_integer_sum_never_wraps_and_its_store_saturates(dst, expected):
    assert_gives([expected], np.int32([2**31 - 1] * 3), dst=dst, alg="sum", kernel=3)


def test_a_sum_of_many_rows_keeps_its_digits():
    mean = dnn.avg_pool(np.full((16000, 8), 0.1, np.float32), (16000, 1))
    np.testing.assert_allclose(mean, 0.1, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32"])
def test_max_and_min_of_wide_integers_are_tuned(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low, high - 1, high, 1, high], dtype)
    assert_gives([low, high, high], x, alg="max", kernel=2)
    assert_gives([low, high - 1, 1], x, alg="min", kernel=2)
