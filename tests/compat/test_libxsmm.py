import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn.compat import libxsmm as xsmm
from pooldnn.compat.libxsmm import ComputeKind, Datatype, Err, PoolingType, TensorFormat, TensorType
from tools.bench.libxsmm import SLOTS, NotInstalled, RealPooling, bind_random, driver

FWD, BWD = ComputeKind.FWD, ComputeKind.BWD
X, DX, Y, DY, MASK = SLOTS
BASE = xsmm.PoolingDesc(N=2, C=8, H=7, W=6, R=3, S=3, u=2, v=2, pad_h=1, pad_w=1)
# LIBXSMM's AVX-512 kernels write other masks, so both sides are held below them.
ENGINE = dnn.Engine(isa="avx2") if dnn.Engine().isa.startswith("avx") else dnn.Engine()


@pytest.fixture
def real():
    try:
        driver().driver_target(b"hsw" if ENGINE.isa == "avx2" else b"sse")
    except NotInstalled as error:
        pytest.skip(str(error))
    return RealPooling


def bound(**changes):
    handle = xsmm.create_pooling(replace(BASE, **changes), engine=ENGINE)
    return handle, bind_random(handle)


def code_of(call, *arguments):
    with pytest.raises(xsmm.NativeError) as caught:
        call(*arguments)
    return caught.value.code


def random_desc(seed):
    rng = np.random.default_rng(seed)
    window = rng.integers(1, 5, 2)
    padding = rng.integers(0, window)
    size = np.maximum(window - 2 * padding, rng.integers(1, 13, 2))
    channels = [1, 3, 16, 24, 33, 40, 64, 66, 96][seed % 9]
    return xsmm.PoolingDesc(
        *(rng.integers(1, 4), channels, *size, *window, *rng.integers(1, 4, 2), *padding),
        *rng.integers(0, 3, 4),
        threads=rng.integers(1, 4),
        pooling_type=PoolingType.AVG if seed % 4 == 3 else PoolingType.MAX,
    )


CASES = {
    **{f"seed{seed}": random_desc(seed) for seed in range(24)},
    "window_wider_than_the_row": replace(BASE, W=2, S=5, pad_w=3, v=1),
    "over_256_taps": replace(BASE, N=1, H=19, W=18, R=17, S=16),
    "plane_in_several_pieces": replace(BASE, N=1, C=64, H=70, W=66),
    "more_threads_than_planes": replace(BASE, threads=3),
    "average_of_padding_alone": replace(BASE, pad_h=4, pooling_type=PoolingType.AVG),
}


@pytest.mark.parametrize("desc", CASES.values(), ids=CASES)
def test_matches_the_real_library(real, desc):
    theirs, ours = real(desc), xsmm.create_pooling(desc, engine=ENGINE)
    assert ours.get_scratch_size() == theirs.get_scratch_size()
    for slot in TensorType:
        assert ours.create_tensor_datalayout(slot) == theirs.create_tensor_datalayout(slot)
    expected, got = bind_random(theirs), bind_random(ours)
    for arrays in expected, got:
        arrays[X][...] = np.round(arrays[X] * 2)  # ties, which the first tap wins
    for kind in FWD, BWD:
        theirs.execute(kind)
        for tid in reversed(range(desc.threads)):
            ours.execute_st(kind, 5, 5 + tid)
        assert ours.impl_name(kind).startswith("jit_")
    for slot in SLOTS:  # whole buffers, so the borders count
        is_sum = slot == DX or (slot == Y and desc.pooling_type == PoolingType.AVG)
        assert_allclose(got[slot], expected[slot], rtol=0, atol=1e-5 * is_sum, err_msg=slot.name)
    # A handle that ran no forward has only the real library's mask to go by.
    fresh = xsmm.create_pooling(desc, engine=ENGINE)
    again = bind_random(fresh)
    fresh.bind_tensor(expected[MASK], MASK)
    for tid in range(desc.threads):
        fresh.execute_st(BWD, 0, tid)
    assert_array_equal(again[DX], got[DX])


@pytest.mark.parametrize(
    "changes",
    [
        {"buffer_format": TensorFormat.NHWC, "pad_h_in": 1, "pad_w_out": 2},
        {"datatype_in": Datatype.BF16, "datatype_out": Datatype.BF16, "C": 66},
        {"datatype_mask": Datatype.I16},
        {"buffer_format": TensorFormat.NCHW},
    ],
)
def test_layouts_and_their_refusals_match_the_real_library(real, changes):
    desc = replace(BASE, **changes)
    theirs, ours = real(desc), xsmm.create_pooling(desc, engine=ENGINE)
    for slot in *TensorType, 10:
        try:
            expected = theirs.create_tensor_datalayout(slot)
        except RuntimeError as error:
            assert code_of(ours.create_tensor_datalayout, slot) == error.args[0]
        else:
            assert ours.create_tensor_datalayout(slot) == expected


@pytest.mark.parametrize(
    ("channels", "avx2", "avx512"),
    [(3, 3, 3), (31, 31, 31), (48, 16, 48), (65, 1, 1), (66, 2, 2), (96, 32, 32), (128, 32, 64)],
)
def test_channel_block(channels, avx2, avx512):
    for isa, block in ("avx2", avx2), ("avx512", avx512):
        handle = xsmm.create_pooling(replace(BASE, C=channels), engine=dnn.Engine(isa=isa))
        assert handle.create_tensor_datalayout(X).dim_size == (block, 6, 7, channels // block, 2)


@pytest.mark.parametrize("pooling_type", PoolingType)
def test_bf16_is_the_f32_result_rounded_once(pooling_type):
    shared = {"pooling_type": pooling_type, "pad_h_in": 1, "pad_w_out": 2}
    narrow, got = bound(datatype_in="bf16", datatype_out="bf16", **shared)
    wide, expected = bound(**shared)
    for slot in X, DY:
        got[slot][...] = expected[slot][...] = np.round(expected[slot] * 32) / 4
    narrow.bind_tensor(got[X].view(np.uint16), X)
    for kind in FWD, BWD:
        narrow.execute_st(kind, 0, 0)
        wide.execute_st(kind, 0, 0)
        assert narrow.impl_name(kind).startswith("jit_blocked")
    assert_array_equal(got[MASK], expected[MASK])
    assert_array_equal(got[Y], expected[Y].astype(ml_dtypes.bfloat16))
    assert_allclose(got[DX].astype(np.float32), expected[DX], rtol=2**-8, atol=1e-5)


def test_a_thread_takes_its_run_of_planes():
    handle, arrays = bound(N=5, threads=2)
    arrays[Y][...] = np.nan
    handle.execute_st(FWD, 3, 4)
    assert np.isnan(arrays[Y]).all(axis=(1, 2, 3, 4)).tolist() == [True] * 3 + [False] * 2
    assert not np.isnan(arrays[Y][3:]).any()


def test_shares_may_run_at_once():
    (alone, expected), (shared, got) = bound(N=4), bound(N=4, threads=4)
    for kind in FWD, BWD:
        alone.execute_st(kind, 0, 0)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(shared.execute_st, [kind] * 4, [0] * 4, range(4)))
    for slot in SLOTS:
        assert_array_equal(got[slot], expected[slot])


def test_backward_follows_the_mask_that_is_bound():
    handle, arrays = bound(N=1, C=2, H=2, W=2, R=2, S=2, pad_h=0, pad_w=0)
    handle.execute_st(FWD, 0, 0)
    handle.bind_tensor(np.array([3 * 2, 1 * 2 + 1], np.int32), MASK)
    arrays[DY].flat = 10, 20
    handle.execute_st(BWD, 0, 0)
    assert arrays[DX].ravel().tolist() == [0, 0, 0, 20, 0, 0, 10, 0]
    handle.bind_tensor(arrays[MASK], MASK)  # forward's own again
    handle.execute_st(BWD, 0, 0)
    assert arrays[DX].ravel()[arrays[MASK].ravel()].tolist() == [10, 20]


def test_backward_notices_a_change_in_the_last_element_of_the_mask():
    handle, arrays = bound(N=1, C=3, H=2, W=14, R=2, S=2, u=2, v=2, pad_h=0, pad_w=0)
    arrays[X][...], arrays[DY][...] = 0, 1
    handle.execute_st(FWD, 0, 0)
    arrays[MASK].flat[-1] += 3  # from the window's first pixel to its second
    handle.execute_st(BWD, 0, 0)
    assert arrays[DX][0, 0, 0, -2:].tolist() == [[1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("value", [-8, 1, 2 * 8, 2 * 6 * 8, 2**31 - 8])
def test_a_mask_outside_its_window_is_refused(value):
    handle, arrays = bound()
    handle.execute_st(FWD, 0, 0)
    arrays[MASK][1, 0, 0, 0, 0], before = value, arrays[DX].copy()
    assert code_of(handle.execute_st, BWD, 0, 0) == Err.INVALID_TENSOR
    assert_array_equal(arrays[DX], before)


def test_nan_propagates():
    handle, arrays = bound()
    arrays[X][0, 0, 0, 0, 3] = np.nan
    handle.execute_st(FWD, 0, 0)
    assert np.argwhere(np.isnan(arrays[Y])).tolist() == [[0, 0, 0, 0, 3]]


def test_a_port_under_the_headers_names():
    desc = xsmm.PoolingDesc()
    desc.N, desc.C, desc.H, desc.W, desc.R, desc.S = 1, 1, 2, 2, 2, 2
    desc.pooling_type = PoolingType.AVG
    handle = xsmm.create_pooling(desc)
    desc.R = 1  # the handle has its own copy
    x, y = np.arange(4, dtype=np.float32), bytearray(4)
    for slot, data in (X, x), (Y, y):
        tensor = xsmm.link_tensor(xsmm.pooling_create_tensor_datalayout(handle, slot), data)
        assert xsmm.pooling_get_tensor(handle, slot) is None
        xsmm.pooling_bind_tensor(handle, tensor, slot)
        assert xsmm.pooling_get_tensor(handle, slot) is tensor
    xsmm.pooling_bind_scratch(handle, bytearray(xsmm.pooling_get_scratch_size(handle)))
    xsmm.pooling_execute_st(handle, FWD, 0, 0)  # an average needs no mask
    assert np.frombuffer(y, np.float32) == [1.5]
    xsmm.pooling_release_scratch(handle)
    assert code_of(handle.execute_st, FWD, 0, 0) == Err.SCRATCH_NOT_ALLOCED
    xsmm.pooling_release_tensor(handle, X)
    assert handle.get_tensor(X) is None
    assert code_of(handle.execute_st, FWD, 0, 0) == Err.DATA_NOT_BOUND
    xsmm.destroy_pooling(handle)
    assert code_of(handle.get_scratch_size) == Err.INVALID_HANDLE


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"datatype_out": Datatype.BF16}, 100002),
        ({"datatype_in": Datatype.I8, "datatype_out": Datatype.I8}, 100002),
        ({"datatype_in": 99}, 100002),
        *(({name: 0}, 100001) for name in ("N", "C", "H", "S", "u", "threads")),
        ({"pad_w_in": -1}, 100001),
        ({"R": 10}, 100001),
        ({"pad_h": 3}, 100001),
        ({"H": 2**15, "W": 2**15}, 100001),
    ],
)
def test_create_refuses(changes, code):
    assert code_of(xsmm.create_pooling, replace(BASE, **changes)) == code


def test_each_call_refuses_with_its_native_code():
    handle, arrays = bound()
    other = xsmm.link_tensor(handle.create_tensor_datalayout(Y), arrays[Y])
    nhwc = xsmm.create_pooling(replace(BASE, buffer_format=TensorFormat.NHWC))
    unknown = xsmm.create_pooling(replace(BASE, buffer_format=64))
    for code, *call in [
        (100004, xsmm.destroy_pooling, None),
        (100004, xsmm.pooling_execute_st, None, FWD, 0, 0),
        (100004, xsmm.pooling_bind_scratch, None, bytearray(8)),
        (100008, handle.bind_tensor, other, X),
        (100008, handle.bind_tensor, arrays[X].astype(np.float64), X),
        (100008, handle.bind_tensor, arrays[X].reshape(2, 8, 7, 6), X),
        (100008, handle.bind_tensor, np.asfortranarray(arrays[X]), X),
        (100008, xsmm.link_tensor, other.layout, arrays[Y].ravel()[1:]),
        (100009, handle.bind_tensor, None, X),
        (100009, xsmm.pooling_bind_tensor, None, other, Y),
        (100010, handle.execute_st, ComputeKind.UPD, 0, 0),
        (100016, unknown.create_tensor_datalayout, X),
        (100020, handle.bind_scratch, None),
        (100020, handle.bind_scratch, bytearray(handle.get_scratch_size() - 1)),
        (100021, handle.bind_tensor, arrays[X], TensorType.INPUT),
        (100021, handle.get_tensor, 10),
        (100021, handle.release_tensor, "filter"),
        (100032, nhwc.execute_st, FWD, 0, 0),
        (100033, bound(pooling_type=3)[0].execute_st, FWD, 0, 0),
    ]:
        assert code_of(*call) == code, call


@pytest.mark.parametrize(("kind", "slot"), [(FWD, Y), (FWD, MASK), (BWD, DY), (BWD, MASK)])
def test_execute_needs_its_tensors(kind, slot):
    handle, _ = bound()
    handle.release_tensor(slot)
    assert code_of(handle.execute_st, kind, 0, 0) == 100005


def test_a_refused_execute_writes_nothing():
    handle, arrays = bound(threads=2)
    before = arrays[Y].copy()
    for tid in 2, 5:
        with pytest.raises(dnn.InvalidArguments, match=f"tid={tid}"):
            handle.execute_st(FWD, 3, tid)
    arrays[MASK].flags.writeable = False
    handle.bind_tensor(arrays[MASK], MASK)
    with pytest.raises(dnn.InvalidArguments, match="POOLING_MASK is read-only"):
        handle.execute_st(FWD, 0, 0)
    assert_array_equal(arrays[Y], before)


def test_fields_are_checked_as_they_are_set():
    for name, value in ("N", 2**31), ("H", 1.5), ("pad", 1):
        with pytest.raises(dnn.InvalidArguments, match=f"{name}="):
            setattr(xsmm.PoolingDesc(), name, value)


def test_an_error_keeps_its_code_across_processes():
    with pytest.raises(dnn.Error, match=r"R=0.*CREATE_HANDLE, code 100001") as caught:
        xsmm.create_pooling(replace(BASE, R=0))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy)) == (100001, str(caught.value))
