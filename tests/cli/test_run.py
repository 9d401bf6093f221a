import errno
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.cli import npy

IMAGE = np.random.default_rng(0).integers(0, 256, (21, 17, 3), np.uint8)
RUN = "run", "in.npy", "out.npy"


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def test_options_reach_the_call(pooldnn):
    np.save("in.npy", IMAGE)
    pooldnn(
        *RUN, "--alg=avg_np", "-k", "3,2", "-s", "2", "-p", "0:1,1", "--dilation=1,2",
        "--ceil-mode", "--axes=0,1", "--dt=f32",
    )  # fmt: skip
    expected = dnn.avg_pool(
        IMAGE, (3, 2), 2, [(0, 1), 1], dilation=(1, 2), ceil_mode=True, count_include_pad=False,
        dtype="f32", axes=(0, 1),
    )  # fmt: skip
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("tile_bytes", [20, 300])
@pytest.mark.parametrize("axes", [(0, 1), (2, 1)])
@pytest.mark.parametrize("x", [IMAGE, np.asfortranarray(IMAGE), IMAGE.astype(">i2")])
def test_tiles_make_the_whole(pooldnn, monkeypatch, x, axes, tile_bytes):
    monkeypatch.setattr(npy, "_TILE_BYTES", tile_bytes)
    np.save("in.npy", x)
    pooldnn(*RUN, "-k", "2x5", "-s", "2", "-p", "same", "--isa=any", "--axes={},{}".format(*axes))
    expected = dnn.max_pool(x, (2, 5), 2, "same", axes=axes, engine=dnn.Engine(isa="any"))
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("kernel", ["2x3", "2×3", "(2, 3)", "[2,3]"])
def test_sizes_as_people_type_them(pooldnn, kernel):
    np.save("in.npy", IMAGE)
    pooldnn(*RUN, "-k", kernel, "-p", "1:0", "--axes", "(0, 1)")
    expected = dnn.max_pool(IMAGE, (2, 3), padding=[(1, 0)] * 2, axes=(0, 1))
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_a_private_output_stays_private(pooldnn):
    np.save("in.npy", IMAGE[0])
    Path("out.npy").touch(0o600)
    pooldnn(*RUN, "-k", "2")
    assert Path("out.npy").stat().st_mode & 0o777 == 0o600


def test_an_empty_batch(pooldnn):
    np.save("in.npy", np.ones((0, 3, 4, 4)))
    pooldnn(*RUN, "-k", "2")
    assert np.load("out.npy").shape == (0, 3, 2, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "in.npy: No such file"),
        (b"", "truncated"),
        (saved(IMAGE)[:40], "truncated"),
        (saved(IMAGE)[:-1], "truncated"),
        (saved(IMAGE).replace(b"(21,", b"((1,"), "no usable .npy"),
        (saved(IMAGE).replace(b"(21,", b"(-1,"), "no usable .npy"),
        (saved(np.array([{}, {}])), "pickled"),
        (pickle.dumps(IMAGE), "a pickle"),
        (pickle.dumps(1), "a pickle"),
        (saved(IMAGE, np.savez), ".npz"),
        (saved(np.array(["a", "b"])), "x.dtype"),
        (saved(np.float32(1)), "scalar"),
        (saved(IMAGE), "pass axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(pooldnn, content, message):
    if content is not None:
        Path("in.npy").write_bytes(content)
    assert message in pooldnn(*RUN, "-k", "2", code=2)
    assert set(os.listdir()) <= {"in.npy"}


@pytest.mark.parametrize(
    ("option", "message"),
    [("--stride=two", "--stride='two'"), ("--dt=bf16", "cannot hold"), ("--padding=full", "same")],
)
def test_a_bad_option(pooldnn, option, message):
    np.save("in.npy", IMAGE[0])
    assert message in pooldnn(*RUN, "-k", "2", option, code=2)


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
def test_the_input_is_never_overwritten(pooldnn, alias):
    np.save("in.npy", IMAGE[0])
    if alias:
        alias("in.npy", "out.npy")
    target = "out.npy" if alias else "./in.npy"
    assert "also an input" in pooldnn("run", "in.npy", target, "-k", "2", code=2)
    np.testing.assert_array_equal(np.load("in.npy"), IMAGE[0])


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 2)]
)
def test_a_run_that_stops_keeps_the_old_output(pooldnn, monkeypatch, fault, code):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(npy.Tiling, "pool", fail)
    np.save("in.npy", IMAGE[0])
    Path("out.npy").write_text("old")
    pooldnn(*RUN, "-k", "2", code=code)
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]
    assert Path("out.npy").read_text() == "old"
