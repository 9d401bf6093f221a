"""What stands for a pointer or an enum is the same in every front end."""

import array
import ctypes

import numpy as np
import pytest
import torch

import pooldnn as dnn
from pooldnn.compat import arm, libxsmm, nnacl, npu

X = np.arange(8, dtype=np.float32)  # one image of 2×2 pixels and 2 channels
AVERAGES = [3, 4]


def arm_args(pool_type="avg", **options):
    return arm.PoolingArgs(pool_type, 2, 2, True, 1, 2, 2, 2, 1, 1, 0, **options)


def by_arm(x, y, pool_type="avg"):
    arm.pooling(arm_args(pool_type), "f32").execute(x, y, torch.empty(4096), 0, 1)


def by_libxsmm(x, y, pool_type="avg", **options):
    desc = libxsmm.PoolingDesc(1, 2, 2, 2, 2, 2, pooling_type=pool_type, **options)
    handle = libxsmm.create_pooling(desc)
    libxsmm.pooling_bind_scratch(handle=handle, scratch=torch.empty(4096))
    libxsmm.pooling_bind_tensor(handle=handle, tensor=x, type="regular_input")
    libxsmm.pooling_bind_tensor(handle, y, "regular_output")
    libxsmm.pooling_execute_st(handle=handle, kind="fwd", start_thread=0, tid=0)


def by_nnacl(x, y):
    sizes = {"input_h": 2, "input_w": 2, "input_channel": 2, "output_channel": 2}
    param = nnacl.ConvParameter(kernel_h=2, kernel_w=2, **sizes)
    nnacl.ConvolutionDepthwise(param, torch.full((2, 2, 2, 1), 0.25)).run(x, y)


FRONT_ENDS = pytest.mark.parametrize("run", [by_arm, by_libxsmm, by_nnacl])


@FRONT_ENDS
@pytest.mark.parametrize(
    "pointer",
    [
        torch.from_numpy,
        memoryview,
        np.ctypeslib.as_ctypes,
        lambda x: memoryview(x).cast("B"),
        lambda x: (ctypes.c_char * x.nbytes).from_buffer(x),
    ],
    ids=["tensor", "memoryview", "ctypes", "bytes", "chars"],
)
def test_pointers_share_the_callers_memory(run, pointer):
    y = np.zeros(2, np.float32)
    run(pointer(X), pointer(y))
    assert y.tolist() == AVERAGES


@FRONT_ENDS
@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.zeros(8, dtype=torch.float64), "float64"),
        (array.array("d", X), "float64"),
        ((ctypes.c_int32 * 8)(), "int32"),
        (torch.zeros(16)[::2], "contiguous"),
        (torch.zeros(8, device="meta"), "DLPack"),
        (np.ma.array(X), "masked"),
        (X.tolist(), "must be an array"),
    ],
    ids=["f64 tensor", "f64 buffer", "s32 buffer", "strided", "meta", "masked", "list"],
)
def test_a_wrong_pointer_is_refused(run, x, cause):
    y = np.zeros(2, np.float32)
    with pytest.raises(dnn.InvalidArguments, match=cause):
        run(x, y)
    assert not y.any()


def test_the_npu_takes_tensors():
    device = npu.Device(1024, 0)
    npu.put_tensor(0, torch.tensor([[[1, -2]]], dtype=torch.int16), device=device)
    assert npu.get_tensor(0, (1, 1, 2), "s16", device=device).tolist() == [[[1, -2]]]


@pytest.mark.parametrize("run", [by_arm, by_libxsmm])
@pytest.mark.parametrize(
    "name", ["AVG", "average", arm.PoolingType.AVERAGE, libxsmm.PoolingType.AVG], ids=repr
)
def test_an_average_has_either_systems_name(run, name):
    y = np.zeros(2, np.float32)
    run(X, y, name)
    assert y.tolist() == AVERAGES


@pytest.mark.parametrize("wrong", [True, arm.PoolingMethod.DEPTHFIRST], ids=repr)
def test_what_only_has_a_members_number_is_refused(wrong):
    with pytest.raises(dnn.InvalidArguments, match="pool_type"):
        arm.pooling(arm_args(wrong), "f32")


def test_libxsmm_takes_numpys_dtypes():
    y = np.zeros(2, np.float32)
    by_libxsmm(X, y, datatype_in=np.float32, datatype_out=y.dtype, datatype_mask="int32")
    assert y.tolist() == AVERAGES
