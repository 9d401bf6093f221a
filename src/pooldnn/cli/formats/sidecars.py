"""Finding the files beside an image in which GDAL keeps its place, mask or labels."""

from __future__ import annotations

from pathlib import Path


def has_sidecar(path: Path) -> bool:
    """Only then is it worth importing GDAL for an image that has no such tags of its own."""
    kind = path.suffix[1:].lower()
    world_files = f".{kind[0]}{kind[-1]}w", f".{kind}w", ".wld"
    endings = *world_files, ".tab", ".rpb", "_rpc.txt"
    names = [f"{path.stem}{each}" for ending in endings for each in (ending, ending.upper())]
    names += [f"{path.name}.aux.xml", f"{path.name}.msk"]
    return any(path.with_name(name).is_file() for name in names)
