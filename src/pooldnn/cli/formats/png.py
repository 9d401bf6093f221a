"""What is particular to PNG: its text, its tone curve, and 16-bit colour, which Pillow lacks."""

from __future__ import annotations

import io
import struct
from pathlib import Path
from typing import Any

from pooldnn.core.dtypes import Array
from pooldnn.integrations.extras import requiring

with requiring("images", "a picture"):
    import imagecodecs
    from PIL import Image, PngImagePlugin

TEXT, TONES = "the text fields", "the gamma"

_DEPTH, _HEADER_END = 24, 33  # places in the file
_FIXED_POINT = 100_000
_OF_THE_FILE = "XML:com.adobe.xmp", "Raw profile type"  # these may hold an orientation


def depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_HEADER_END)[_DEPTH]


def native(picture: Any) -> dict[str, Any]:
    """The text by its keys, and the chunks that say what colours the numbers are."""
    info, tones = picture.info, {}
    for key, chunk in ("gamma", b"gAMA"), ("chromaticity", b"cHRM"):
        if key in info:
            numbers = info[key] if isinstance(info[key], tuple) else [info[key]]
            tones[chunk] = b"".join(struct.pack(">I", round(x * _FIXED_POINT)) for x in numbers)
    if "srgb" in info:
        tones[b"sRGB"] = bytes([info["srgb"]])
    text = {key: words for key, words in picture.text.items() if not key.startswith(_OF_THE_FILE)}
    return {words: part for words, part in ((TEXT, text), (TONES, tones)) if part}


def info(parts: dict[str, Any]) -> PngImagePlugin.PngInfo:
    """What `native` found, as Pillow saves it."""
    chunks = PngImagePlugin.PngInfo()
    for key, words in parts.get(TEXT, {}).items():
        chunks.add_text(key, words)
    for chunk, content in parts.get(TONES, {}).items():
        chunks.add(chunk, content)
    return chunks


def of_deep_colour(y: Array, options: dict[str, Any]) -> bytes:
    """A PNG of 16-bit colour by imagecodecs, with the chunks that Pillow makes of `options`."""
    sample = io.BytesIO()
    Image.new("RGB", (1, 1)).save(sample, "PNG", **options)
    chunks = sample.getvalue()[_HEADER_END : sample.getvalue().rindex(b"IDAT") - 4]
    encoded = bytes(imagecodecs.png_encode(y))
    return encoded[:_HEADER_END] + chunks + encoded[_HEADER_END:]
