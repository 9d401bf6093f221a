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


@pytest.mark.parametrize(("theirs", "ours"), PAIRS, ids=[theirs for theirs, _ in PAIRS])
def test_both_calls_give_the_same(theirs, ours):
    x = np.random.default_rng(0).integers(0, 9, (42, 37), np.uint8)
    names = {"np": np, "scipy": scipy, "skimage": skimage, "dnn": dnn, "ndimage": ndimage}
    if theirs.startswith("cv2"):
        names["cv2"], x = pytest.importorskip("cv2"), np.float32(x[:40, :36])
    elif theirs.startswith("frame"):
        x = np.where((x == 0) & (np.arange(37) < 9), np.nan, x)
        names["frame"] = pd.DataFrame(x)
    names["x"] = x
    np.testing.assert_allclose(eval(ours, names), eval(theirs, names), atol=1e-5)
