"""Detecting a change in the decoder's behaviour, so that stored vectors are not reused."""

import hashlib
import io
from functools import cache

import numpy as np
from PIL import ExifTags, Image

from dermcil.imaging import decoding

_RELEASED_DIGEST = "7e66c73bca0d62ca"


@cache
def compute_decoder_suffix() -> str:
    """Decode an RGB, an RGBA and a 16-bit grey PNG file, each with an EXIF orientation.

    Returns:
        "" if their pixels are those of the released decoder, else "+" and a hash of the pixels.
    """
    values = np.frombuffer(hashlib.shake_128().digest(24 * 32 * 4), np.uint8).reshape(24, 32, 4)
    exif, digest = Image.Exif(), hashlib.sha256()
    exif[ExifTags.Base.Orientation] = 6
    for pixels in (values[..., :3], values, values.view("<u2")[..., 0]):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
        image = decoding.open_backbone_input(file.getvalue())
        digest.update(f"{image.mode} {image.size}".encode() + image.tobytes())
    actual = digest.hexdigest()[:16]
    return "" if actual == _RELEASED_DIGEST else f"+{actual}"
