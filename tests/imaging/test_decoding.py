import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dermcil.imaging.decoding import ImageDecodeError, open_image

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def decode_pixels(data):
    image = open_image(data)
    assert image.mode == "RGB"
    return np.asarray(image)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "BMP", "WEBP"])
def test_lossless_formats_give_their_pixels(image_format):
    assert (decode_pixels(encode_image(RGB, image_format, lossless=True)) == RGB).all()


def test_a_tiff_gives_its_first_page():
    data = encode_image(RGB, "TIFF", save_all=True, append_images=[Image.new("RGB", (5, 5))])
    assert (decode_pixels(data) == RGB).all()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_exif_orientation_is_shown_upright(image_format):
    stored = decode_pixels(encode_image(RGB, image_format, lossless=True))
    upright = {
        2: stored[:, ::-1],
        3: stored[::-1, ::-1],
        4: stored[::-1],
        5: stored.swapaxes(0, 1),
        6: np.rot90(stored, -1),
        7: stored[::-1, ::-1].swapaxes(0, 1),
        8: np.rot90(stored),
    }
    for orientation, expected in upright.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        assert np.array_equal(
            decode_pixels(encode_image(RGB, image_format, exif=exif, lossless=True)), expected
        )


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_does_not_prevent_decoding():
    assert (decode_pixels(encode_image(RGB, "PNG", exif=b"Exif\0\0nonsense")) == RGB).all()


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        (GREY, "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) << 8, "TIFF"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_high_bit_depth_grey_equals_its_eight_bit_copy(values, image_format):
    assert (decode_pixels(encode_image(values, image_format)) == GREY[..., None]).all()


def test_transparency_is_shown_on_white():
    alpha = RGB[..., 1:2]
    expected = RGB * (alpha / 255) + (255 - alpha)
    assert np.abs(decode_pixels(encode_image(np.dstack([RGB, alpha]), "PNG")) - expected).max() <= 1


def test_a_palette_with_a_transparent_entry():
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([9, 9, 9, 200, 30, 40])
    assert decode_pixels(encode_image(image, "PNG", transparency=0)).tolist() == [
        [[255] * 3, [200, 30, 40]]
    ]


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_cmyk_is_not_inverted(image_format):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    assert (
        np.abs(decode_pixels(encode_image(red, image_format)).astype(int) - [255, 0, 0]).max() <= 2
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>404</html>", "web page"),
        (encode_image(RGB, "JPEG")[:-60], "truncated"),
        (encode_image(RGB, "PNG")[:300], "truncated"),
        (encode_image(GREY, "GIF"), "not a JPEG"),
        (encode_image(GREY.astype(np.float32), "TIFF"), "8 or 16 bits"),
    ],
    ids=["empty", "html", "jpeg", "png", "gif", "float"],
)
def test_a_bad_file_gets_its_reason(data, reason):
    with pytest.raises(ImageDecodeError, match=reason):
        open_image(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_rejected_from_the_header(side):
    data = encode_image(GREY, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ImageDecodeError, match="150,000,000 pixels"):
        open_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.filterwarnings("ignore")
def test_corrupt_files_give_an_image_or_a_reason():
    rng, outcomes = np.random.default_rng(1), set()
    for image_format in ["JPEG", "PNG", "TIFF", "BMP", "WEBP"] * 20:
        data = bytearray(encode_image(RGB, image_format))
        data[rng.integers(len(data))] ^= 1 << int(rng.integers(8))
        try:
            outcomes.add(open_image(bytes(data[: rng.integers(2 * len(data))])).mode)
        except ImageDecodeError:
            outcomes.add("rejected")
    assert outcomes == {"RGB", "rejected"}
