"""The manual's table of other libraries' calls, with both columns run."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
import skimage

import pooldnn as dnn
from pooldnn import ndimage

PAGE = (Path(__file__).parents[1] / "docs" / "equivalents.md").read_text(encoding="utf-8")
PAIRS = re.findall(r"\| `(.+?)`.* \| `(.+?)` \|", PAGE)
assert PAIRS


def sample(theirs, dtype):
    """Ties, the whole range of small integers, and for pandas some NaN."""
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind
    shape = (40, 36) if "resize" in theirs else (42, 37)
    shape += (3,) * (theirs.startswith("cv2") and dtype == "u1")
    low, high = (0, 9) if kind == "f" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**16))
    x = rng.choice(rng.integers(low, high, 9, endpoint=True), shape).astype(dtype)
    if theirs.startswith("frame") and kind == "f":
        x[(x == x[0, 0]) & (np.arange(37) < 9)] = np.nan
    return x


@pytest.mark.filterwarnings("ignore:Bad rank filter performance")
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=[theirs for theirs, _ in PAIRS])
def test_both_calls_give_the_same(theirs, ours, dtype):
    x = sample(theirs, dtype)
    if "majority" in theirs and dtype != "u1":
        x = sample(theirs, "u1").astype("u2") * x.itemsize
    names = {"np": np, "scipy": scipy, "skimage": skimage, "dnn": dnn, "ndimage": ndimage, "x": x}
    if theirs.startswith("cv2"):
        names["cv2"] = pytest.importorskip("cv2")
    elif theirs.startswith("frame"):
        names["frame"] = pd.DataFrame(x)
    tolerance = 2 if "GaussianBlur" in theirs and dtype != "f4" else 1e-5
    got, wanted = (np.asarray(eval(call, names), float) for call in (ours, theirs))
    np.testing.assert_allclose(got, wanted, atol=tolerance)
