"""Run SciPy's own tests of its filters and grey morphology, with ours in their place.

python -m tools.scipy_tests [pytest's arguments]

A test that calls none of ours, or that meets an `Unimplemented`, counts as skipped.
An error must have SciPy's type, and need not have its words.
"""

import functools
import os
import sys
import tempfile
from pathlib import Path

import pytest
import scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table as capabilities_table
from scipy.ndimage import _filters, _morphology

import pooldnn as dnn
from pooldnn import ndimage


class Substitution:
    def __init__(self):
        self.calls = 0
        for name in ndimage.__all__:
            ours = self._counted(name)
            for module in scipy.ndimage, _filters, _morphology:  # Sobel and the like call them too
                if hasattr(module, name):
                    setattr(module, name, ours)
        raises = pytest.raises
        pytest.raises = lambda *arguments, match=None, **options: raises(*arguments, **options)

    def _counted(self, name):
        @functools.wraps(theirs := getattr(scipy.ndimage, name))
        def call(*arguments, **options):
            self.calls += 1
            try:
                return getattr(ndimage, name)(*arguments, **options)
            except dnn.Unimplemented as error:
                pytest.skip(f"refused: {error}")

        capabilities_table[call] = capabilities_table[theirs]  # SciPy's tests look each one up
        return call

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        before = self.calls
        yield
        if self.calls == before:
            pytest.skip("it calls none of ours")


def main(arguments):
    tests = Path(scipy.ndimage.__file__).parent / "tests"
    files = [str(tests / f"test_{name}.py") for name in ("filters", "morphology", "datatypes")]
    with tempfile.TemporaryDirectory() as root:
        options = ["-q", "-p", "no:cacheprovider", "--rootdir", root, "-c", os.devnull]
        options += ["--confcutdir", str(tests.parents[1])]
        return pytest.main([*options, *files, *arguments], plugins=[Substitution()])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
