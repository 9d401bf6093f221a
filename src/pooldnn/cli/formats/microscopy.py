"""What ImageJ and OME put into a TIFF's description: axes, voxel sizes and channels."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pooldnn.cli.formats.base import Result
from pooldnn.cli.formats.display import resolution_of
from pooldnn.cli.formats.grid import is_pooled
from pooldnn.cli.formats.meaning import Meaning, ScaleOffset, Spacing
from pooldnn.core.errors import InvalidArguments

IMAGEJ, OME = "ImageJ's metadata", "OME's names and channels"
DTYPES = {
    IMAGEJ: ("uint8", "uint16", "int16", "float32"),
    OME: ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64"),
}

_STRAIGHT_LINE = 0  # among ImageJ's functions that calibrate values
_OME_STEPS = {letter: (f"PhysicalSize{letter}", "µm") for letter in "XYZ"}
_OME_STEPS["T"] = "TimeIncrement", "s"
_OME_KEPT = {"OME", "Image", "Pixels", "Channel", "LightPath", "TiffData", "UUID"}
_OME_SYMBOLS = {"micrometer": "µm", "nanometer": "nm", "millimeter": "mm", "second": "s"}
_OME_SYMBOLS |= {"micron": "µm", "um": "µm", "\\u00B5m": "µm", "sec": "s", "inch": "in"}


def flavour(path: Path, meaning: Meaning) -> str | None:
    """The description that a TIFF at `path` gets, if it is ImageJ's or OME's."""
    if ".ome." in path.name.lower():
        return OME
    return next((name for name in (IMAGEJ, OME) if name in meaning.native), None)


def with_imagej(meaning: Meaning, metadata: dict[str, Any]) -> Meaning:
    """The meaning with ImageJ's metadata. A palette only tints the display of its intensities."""
    metadata, spacing, packing = dict(metadata), dict(meaning.spacing), None
    unit = str(metadata.get("unit", ""))
    for letter in "XYZ" if unit else "":
        size = metadata.get("spacing", 1) if letter == "Z" else spacing.get(letter, (1,))[0]
        start = (0.5 - metadata.get(f"{letter.lower()}origin", 0)) * size
        if letter in meaning.letters:
            spacing[letter] = Spacing(size, metadata.get(f"{letter.lower()}unit", unit), start)
    if "finterval" in metadata:
        spacing["T"] = Spacing(metadata["finterval"], metadata.get("tunit", "sec"))
    if metadata.get("cf") == _STRAIGHT_LINE:
        packing = ScaleOffset(*(np.array(metadata[name], np.float32) for name in ("c1", "c0")))
    elif "c0" in metadata:
        raise InvalidArguments("ImageJ has calibrated the values by a curve; save them as 32-bit")
    if meaning.palette is not None:
        metadata.setdefault("LUTs", [meaning.palette.T[:3].copy()])
    drawn = [metadata.pop(name) for name in ("ROI", "Overlays") if name in metadata]
    native = meaning.native | {IMAGEJ: metadata} | ({"ImageJ's regions": None} if drawn else {})
    return replace(meaning, spacing=spacing, packing=packing, palette=None, native=native)


def with_ome(meaning: Meaning, text: str, index: int) -> Meaning:
    root = ElementTree.fromstring(text)
    image = root.findall("{*}Image")[index]
    (pixels,) = image.findall("{*}Pixels")
    spacing = {
        letter: Spacing(float(pixels.attrib[name]), pixels.get(f"{name}Unit", unit))
        for letter, (name, unit) in _OME_STEPS.items()
        if name in pixels.attrib
    }
    channels = [channel.attrib for channel in pixels.findall("{*}Channel")]
    native: dict[str, Any] = {OME: {"Name": image.get("Name", ""), "Channel": channels}}
    others = {element.tag.rpartition("}")[2] for element in root.iter()} - _OME_KEPT
    if others:
        native[f"OME's {', '.join(sorted(others))}"] = None
    spacing = meaning.spacing | spacing
    return replace(meaning, spacing=spacing, palette=None, native=meaning.native | native)


def options(name: str, result: Result) -> dict[str, Any]:
    """tifffile's options to write the result with this flavour of description."""
    letters, axes = result.meaning.letters, result.values.tiling.axes
    pooled = {letter for letter, axis in zip(letters, axes, strict=False) if is_pooled(axis)}
    metadata = (_for_imagej if name == IMAGEJ else _for_ome)(result, pooled)
    if letters and set(letters) <= set("TZCYXS"):
        metadata["axes"] = letters
    if name == IMAGEJ and "unit" in metadata:  # which is that of the resolution
        resolution = resolution_of(result.meaning.spacing)
        return {"metadata": metadata, "resolution": resolution, "resolutionunit": "none"}
    return {"metadata": metadata}


def _for_imagej(result: Result, pooled: set[str]) -> dict[str, Any]:
    meaning, stale = result.meaning, {"fps"} if "T" in pooled else set()
    if pooled - set("YX"):
        stale.add("Labels")
    if "C" in pooled:
        stale |= {"LUTs", "Ranges"}
    if not meaning.packing:
        stale |= {"cf", "c0", "c1"}
    if result.values.is_derived or result.dtype != result.source.data.dtype:
        stale |= {"min", "max", "Ranges"}
    metadata = {name: x for name, x in meaning.native[IMAGEJ].items() if name not in stale}
    for letter, step in meaning.spacing.items():
        if size := {"Z": "spacing", "T": "finterval"}.get(letter):
            metadata[size] = step.size
        if (origin := f"{letter.lower()}origin") in metadata and step.size:
            metadata[origin] = 0.5 - step.start / step.size
    return {name: _escaped(x) if name.islower() else x for name, x in metadata.items()}


def _escaped(value: Any) -> Any:
    """Text in ASCII, as ImageJ's description needs. Any other value stays."""
    if not isinstance(value, str):
        return value
    return re.sub(r"[^\0-\x7f]", lambda letter: f"\\u{ord(letter[0]):04X}", value)


def _for_ome(result: Result, pooled: set[str]) -> dict[str, Any]:
    metadata = dict(result.meaning.native.get(OME, {}))
    if pooled & set("CS") or not metadata.get("Channel"):
        metadata.pop("Channel", None)
    for letter, step in result.meaning.spacing.items():
        if letter in _OME_STEPS and step.unit:
            name = _OME_STEPS[letter][0]
            metadata |= {name: step.size, f"{name}Unit": _OME_SYMBOLS.get(step.unit, step.unit)}
    return metadata
