"""Small cases that other libraries get wrong, on every implementation that accepts them."""

import json
from pathlib import Path

import numpy as np
import pytest
from pooling_checks import LAYOUTS, acceptors, tensor

import pooldnn as dnn
from pooldnn.core.dtypes import parse_dtype
from tools.fuzz.pooling_oracle import positions
from tools.fuzz.running import run_once

CASES = json.loads((Path(__file__).parents[1] / "data" / "edge_cases.json").read_text())
VALID = [pytest.param(case, id=case["id"]) for case in CASES if not case.get("error")]
INVALID = [pytest.param(case, id=case["id"]) for case in CASES if case.get("error")]


def array(values, shape, dtype):
    numbers = np.full(shape, values["fill"]) if isinstance(values, dict) else np.array(values)
    return numbers.astype(np.float64).reshape(shape).astype(parse_dtype(dtype).numpy)


def descriptor(case, layout):
    fields = dict(case["args"])
    alg = case["op"].removeprefix("adaptive_").removesuffix("_pool")
    if alg == "avg":
        alg = f"avg_{'include' if fields.pop('count_include_pad', True) else 'exclude'}_padding"
    prop = "forward_training" if fields.pop("return_indices", False) else "forward_inference"
    src = tensor(case["shape"], case["dtype"], layout)
    return dnn.PoolingDesc(alg=alg, src=src, prop=prop, **fields)


def assert_right(case, who, y, indices=None):
    expected = array(case["y"], case["y_shape"], case["dtype"])
    assert (y.shape, y.dtype) == (expected.shape, expected.dtype), who
    rtol = 0 if "max" in case["op"] else {"float32": 1e-6, "float64": 1e-14}.get(case["dtype"], 0)
    np.testing.assert_allclose(y.astype(float), expected.astype(float), rtol, err_msg=who)
    if "indices" in case:
        assert (indices.dtype, indices.ravel().tolist()) == (np.int64, case["indices"]), who


@pytest.mark.parametrize("layout", ["planar", "channels_last"])
@pytest.mark.parametrize("case", VALID)
def test_every_implementation(case, layout):
    desc, x = descriptor(case, layout), array(case["x"], case["shape"], case["dtype"])
    for pd in acceptors(desc):
        outputs = run_once(pd, {"src": x})
        indices = positions(desc, outputs["workspace"]) if "indices" in case else None
        assert_right(case, pd.impl_name, outputs["dst"], indices)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("case", VALID)
def test_the_one_line_call(case, channels_last):
    x = array(case["x"], case["shape"], case["dtype"])
    if channels_last:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    result = getattr(dnn, case["op"])(x, **case["args"])
    assert_right(case, case["op"], *(result if "indices" in case else [result]))


@pytest.mark.parametrize("case", INVALID)
def test_a_problem_with_no_meaning_is_refused(case):
    with pytest.raises(dnn.InvalidArguments):
        getattr(dnn, case["op"])(array(case["x"], case["shape"], case["dtype"]), **case["args"])
    for layout in LAYOUTS:
        with pytest.raises(dnn.InvalidArguments):
            descriptor(case, layout)
