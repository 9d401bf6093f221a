import importlib
import subprocess
import sys

import pytest

EXTRAS = "onnx", "torch", "dask", "xarray"


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_package_names_its_extra(extra, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"pooldnn.integrations.{extra}", f"{extra}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pooldnn\[{extra}\]"):
        importlib.import_module(f"pooldnn.integrations.{extra}")


def test_the_library_and_the_command_line_import_no_extra():
    packages = *EXTRAS, "PIL", "tifffile", "zarr"
    code = f"import sys, pooldnn.cli; assert not sys.modules.keys() & {packages}"
    subprocess.run([sys.executable, "-c", code], check=True)
