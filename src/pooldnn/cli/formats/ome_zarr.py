"""The attributes by which an OME-Zarr group gives its image's axes and voxel size."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pooldnn.cli.formats import cf
from pooldnn.cli.formats.meaning import Meaning, Spacing

GROUP = "the OME-Zarr attributes"


def levels(attrs: dict[str, Any]) -> list[str]:
    """The paths of the arrays to which a group's `attrs` give a voxel size."""
    images = attrs.get("ome", attrs).get("multiscales")
    if not isinstance(images, list):  # other conventions use the name too
        return []
    return [level["path"] for image in images for level in image.get("datasets", [])]


def with_group(meaning: Meaning, attrs: dict[str, Any]) -> Meaning | None:
    """The meaning with what its group's `attrs` say of it, or None if it is no image's level."""
    own = attrs.get("ome", attrs)
    for image in own.get("multiscales", []):
        for level in image["datasets"]:
            if level["path"] != meaning.name or "coordinateTransformations" not in level:
                continue
            dims = tuple(axis["name"] for axis in image["axes"])
            if letters := cf.letters_of(dims):
                return replace(
                    meaning,
                    dims=dims,
                    letters=letters,
                    missing=(),  # the fill value is the background
                    spacing=_spacing(letters, image, level),
                    holds_classes="image-label" in own,
                    native={GROUP: (attrs, image)},
                )
    return None


def _spacing(letters: str, image: dict[str, Any], level: dict[str, Any]) -> dict[str, Spacing]:
    sizes, starts = np.ones(len(letters)), np.zeros(len(letters))
    for each in level["coordinateTransformations"] + image.get("coordinateTransformations", []):
        scale = each.get("scale", 1)
        sizes, starts = sizes * scale, starts * scale + each.get("translation", 0)
    steps = zip(letters, image["axes"], sizes.tolist(), starts.tolist(), strict=True)
    return {at: Spacing(size, axis.get("unit", ""), start) for at, axis, size, start in steps}


def group_attributes(meaning: Meaning) -> dict[str, Any]:
    """The attributes of a group whose only level is the result."""
    attrs, image = meaning.native[GROUP]
    sizes, _, starts = zip(*(meaning.spacing[letter] for letter in meaning.letters), strict=True)
    place = [{"type": "scale", "scale": sizes}, {"type": "translation", "translation": starts}]
    image = {key: image[key] for key in ("version", "name", "axes") if key in image}
    image["datasets"] = [{"path": meaning.name, "coordinateTransformations": place}]
    own = attrs.get("ome", attrs) | {"multiscales": [image]}
    return dict(attrs, ome=own) if "ome" in attrs else dict(own)
