import errno
import io
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.cli.formats import base
from pooldnn.functional.tiling import TiledCall

IMAGE = np.random.default_rng(0).integers(0, 256, (21, 17, 3), np.uint8)
RUN = "run", "in.npy", "out.npy"


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def test_options_reach_the_call(pooldnn):
    np.save("in.npy", IMAGE)
    pooldnn(
        *RUN,
        "--alg=avg_np",
        "-k",
        "3,2",
        "-s",
        "2",
        "-p",
        "0:1,1",
        "--dilation=1,2",
        "--ceil-mode",
        "--axes=0,1",
        "--dt=f32",
    )
    expected = dnn.avg_pool(
        IMAGE,
        (3, 2),
        2,
        [(0, 1), 1],
        dilation=(1, 2),
        ceil_mode=True,
        count_include_pad=False,
        dtype="f32",
        axes=(0, 1),
    )
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("tile_bytes", [20, 300])
@pytest.mark.parametrize("axes", [(0, 1), (2, 1)])
@pytest.mark.parametrize("x", [IMAGE, np.asfortranarray(IMAGE), IMAGE.astype(">i2")])
def test_tiles_make_the_whole(pooldnn, monkeypatch, x, axes, tile_bytes):
    monkeypatch.setattr(base, "TILE_BYTES", tile_bytes)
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


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permission bits")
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


@pytest.mark.parametrize("alg", ["mean", "Average", "avg"])
def test_a_mean_by_its_everyday_names(pooldnn, alg):
    np.save("in.npy", np.array([True, False, True, True]))
    pooldnn(*RUN, "-k", "2", "--alg", alg)
    assert np.load("out.npy").tolist() == [0.5, 1]


@pytest.mark.parametrize("order", "CF")
def test_a_kernel_for_every_axis(pooldnn, order):
    np.save("in.npy", np.array([IMAGE, IMAGE], order=order))
    pooldnn(*RUN, "-k", "1,3,2,1", "-p", "0,1,0:1,0")
    expected = dnn.max_pool(IMAGE, (3, 2), padding=(1, (0, 1)), axes=(0, 1))
    np.testing.assert_array_equal(np.load("out.npy"), [expected, expected])


def assert_refused_as_the_input(pooldnn, source, target):
    assert "also an input" in pooldnn("run", source, target, "-k", "2", code=2)
    np.testing.assert_array_equal(np.load("in.npy"), IMAGE[0])


@pytest.mark.parametrize(
    "target", ["./in.npy", "in.npy/", "missing/../in.npy", "in.npy/../in.npy", "a/b/../../in.npy"]
)
def test_the_input_is_never_overwritten_under_another_spelling(pooldnn, target):
    np.save("in.npy", IMAGE[0])
    assert_refused_as_the_input(pooldnn, "in.npy", target)
    assert_refused_as_the_input(pooldnn, os.path.abspath("in.npy"), target)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_input_is_never_overwritten_through_a_link(pooldnn, link):
    np.save("in.npy", IMAGE[0])
    make_link(link, "in.npy", "link")
    for source, target in ("in.npy", "link"), ("link", "in.npy"), ("in.npy", "missing/../link"):
        assert_refused_as_the_input(pooldnn, source, target)


def test_the_input_is_never_overwritten_through_a_linked_folder(pooldnn):
    np.save("in.npy", IMAGE[0])
    os.mkdir("below")
    make_link(os.symlink, "..", "below/up")
    make_link(os.symlink, os.path.join("missing", "..", "in.npy"), "dangling")
    for target in "below/up/in.npy", "below/up/missing/../in.npy", "dangling":
        assert_refused_as_the_input(pooldnn, "in.npy", target)


def make_link(link, existing, name):
    with suppress(OSError):
        link(existing, name)
    if not os.path.lexists(name):
        pytest.skip("this system or account makes no such link")


STOPS_MIDWAY = """
import sys
from pooldnn.cli import main
from pooldnn.functional.tiling import TiledCall

def pool(*arguments):
    print("writing", flush=True)
    sys.stdin.read()

TiledCall.pool = pool
main()
"""


@pytest.mark.parametrize("end", [Popen.terminate, Popen.kill])
def test_a_killed_run_leaves_no_partial_file(tmp_path, end):
    np.save(tmp_path / "in.npy", IMAGE[0])
    (tmp_path / "out.npy").write_text("old")
    command = [sys.executable, "-c", STOPS_MIDWAY, *RUN, "-k", "2"]
    with Popen(command, cwd=tmp_path, stdin=PIPE, stdout=PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        end(process)
        assert process.wait() != 0
    assert sorted(os.listdir(tmp_path)) == ["in.npy", "out.npy"]
    assert (tmp_path / "out.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Disk full"), 2)]
)
def test_a_run_that_stops_keeps_the_old_output(pooldnn, monkeypatch, fault, code):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(TiledCall, "pool", fail)
    np.save("in.npy", IMAGE[0])
    Path("out.npy").write_text("old")
    pooldnn(*RUN, "-k", "2", code=code)
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]
    assert Path("out.npy").read_text() == "old"
