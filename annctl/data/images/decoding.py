"""Decodes images to uint8 arrays. export/tf_preprocessing/images.py is its TensorFlow port."""

import io
import math
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps
from pillow_heif import register_heif_opener

from annctl import limits
from annctl.data.images.spec import ImageSpec

ImageSource = str | bytes  # A file path, or the encoded content of a file.
JPEG_DOWNSCALE_FACTORS = (8, 4, 2, 1)
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")
_MAX_IN_MEMORY_BYTES = 1 << 30
_MAX_THUMBNAIL_BYTES = 10_000
_SAMPLE_IMAGE_COUNT = 40
_PROBE_SPEC = ImageSpec(16, 16, 3, "stretch")
# The conventional white levels of 32-bit images, each with the smallest maximum that implies it.
_MIN_PEAK_BY_WHITE_LEVEL = {1: 1 / 128, 255: 16, 65_535: 4096}
_OVERSHOOT_FRACTION = 1 / 16  # Of the white level. Filters produce values slightly out of range.

register_heif_opener()
# Pillow's warnings about corrupt metadata do not name the file, and the pixels are unaffected.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def decode_images(
    sources: Sequence[ImageSource], image_spec: ImageSpec
) -> tuple[np.ndarray, dict[int, str]]:
    """Decodes images and resizes them to `image_spec`.

    Returns:
        A uint8 array of shape `(images, height, width, channels)`, with zeros for an unreadable
        image, and the error message of each unreadable image by index.
    """
    pixels = allocate_pixels(
        (len(sources), image_spec.height, image_spec.width, image_spec.channels)
    )
    failures = {}

    def decode_into_output(index: int) -> None:
        try:
            pixels[index] = _decode_image(sources[index], image_spec)
        except Exception as error:  # A corrupt file can make a decoder raise any exception.
            failures[index] = _describe_failure(sources[index], error)

    # Pillow releases the GIL while it decodes, but for thumbnails the contention outweighs that.
    if len(sources) == 1 or all(map(_is_thumbnail, sources[:16])):
        for index in range(len(sources)):
            decode_into_output(index)
    else:
        with ThreadPoolExecutor(os.cpu_count()) as executor:
            list(executor.map(decode_into_output, range(len(sources))))
    return pixels, dict(sorted(failures.items()))


def is_readable_image(source: ImageSource) -> bool:
    """Returns whether an image can be decoded."""
    _, failures = decode_images([source], _PROBE_SPEC)
    return not failures


def infer_image_size_and_color(sources: Sequence[ImageSource]) -> tuple[tuple[int, int], bool]:
    """Returns the most frequent `(height, width)` in a sample, and whether any of it has color."""
    size_counts: Counter[tuple[int, int]] = Counter()
    has_color = False
    stride = max(1, len(sources) // _SAMPLE_IMAGE_COUNT)
    for source in sources[::stride]:
        with suppress(Exception):  # `decode_images` reports unreadable images.
            with _open_image(source) as image:
                size_counts[image.height, image.width] += 1
            pixels = _decode_image(source, _PROBE_SPEC).astype(int)
            channel_differences = np.abs(np.diff(pixels, axis=-1))
            has_color |= bool(channel_differences.max() > 3)
    return max(size_counts, key=size_counts.__getitem__, default=(64, 64)), has_color


def encode_png(pixels: np.ndarray, max_side_length: int = limits.MAX_IMAGE_SIDE) -> bytes:
    """Encodes a `(height, width, channels)` array as PNG, downscaled to fit `max_side_length`."""
    is_grayscale = pixels.shape[-1] == 1
    image = Image.fromarray(pixels[..., 0] if is_grayscale else pixels)
    image.thumbnail((max_side_length, max_side_length))
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def allocate_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Returns a uint8 array of zeros, memory-mapped if it exceeds `_MAX_IN_MEMORY_BYTES`."""
    if math.prod(shape) <= _MAX_IN_MEMORY_BYTES:
        return np.zeros(shape, np.uint8)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.uint8, "w+", shape=shape)


def _open_image(source: ImageSource) -> ImageFile.ImageFile:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    image = Image.open(file, formats=_PILLOW_FORMATS)
    if image.format == "BMP" and image.mode == "1":
        image.close()
        return _open_black_and_white_bmp(source)
    return image


def _open_black_and_white_bmp(source: ImageSource) -> ImageFile.ImageFile:
    """Opens a BMP whose palette is black and white.

    Pillow decodes any such file as 1-bit, so the header's palette size is patched to 3 colors.
    """
    content = bytearray(source if isinstance(source, bytes) else Path(source).read_bytes())
    header_size, bits_per_pixel = content[14], content[28]
    if header_size >= 40 and bits_per_pixel > 1:
        content[46] = 3
    return Image.open(io.BytesIO(content), formats=["BMP"])


def _is_thumbnail(source: ImageSource) -> bool:
    if isinstance(source, bytes):
        return len(source) < _MAX_THUMBNAIL_BYTES
    try:
        return Path(source).stat().st_size < _MAX_THUMBNAIL_BYTES
    except OSError, ValueError:  # Reported when the image is decoded.
        return True


def _decode_image(source: ImageSource, image_spec: ImageSpec) -> np.ndarray:
    with _open_image(source) as image:
        # A JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale, and a HEIC from its
        # embedded thumbnail.
        side_length = max(image_spec.height, image_spec.width)
        image.draft(None, (side_length, side_length))
        has_exif = "exif" in image.info
        if image.format == "PNG" and "transparency" in image.info:
            image.info["transparency"] = _get_transparent_color(image)
        image.load()  # This applies a TIFF's orientation.
        if has_exif:
            with suppress(Exception):  # Like image viewers, ignore corrupt EXIF data.
                ImageOps.exif_transpose(image, in_place=True)
        output = _convert_to_opaque_8_bit(image)
        if output.size != (image_spec.width, image_spec.height):
            output = _resize_image(output, image_spec)
        mode = "L" if image_spec.channels == 1 else "RGB"
        return np.atleast_3d(np.asarray(output if output.mode == mode else output.convert(mode)))


def _get_transparent_color(png: ImageFile.ImageFile) -> Any:
    """Returns a PNG's transparent color. Pillow reduces 16-bit RGB pixels to 8 bits, but not it."""
    color = png.info["transparency"]
    if png.tile[0].args == "RGB;16B":
        return tuple(channel >> 8 for channel in color)
    return color


def _convert_to_opaque_8_bit(image: Image.Image) -> Image.Image:
    """Converts to 8-bit grayscale or RGB, compositing transparent pixels over white."""
    if image.mode.startswith("I;16"):
        return _convert_from_16_bit(image)
    if image.mode in ("I", "F"):
        return _convert_from_32_bit(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("RGB")


def _convert_from_16_bit(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    levels = (values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 255
    return Image.fromarray(levels)


def _convert_from_32_bit(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if image.getexif().get(ExifTags.Base.SampleFormat, 1) == 1:
        values = values.view(np.uint32)  # Pillow stores unsigned samples as signed.
    black_level, white_level = _infer_intensity_range(values[np.isfinite(values)])
    levels = (values.astype(float) - black_level) * 256 / (white_level - black_level)
    return Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))


def _infer_intensity_range(values: np.ndarray) -> tuple[float, float]:
    """Infers the black and white levels, which a 32-bit image file does not specify.

    They are a conventional range that fits `values`, or else their range extended to include 0.
    """
    minimum = float(values.min(initial=0))
    maximum = float(values.max(initial=0))
    for white_level, min_peak in _MIN_PEAK_BY_WHITE_LEVEL.items():
        tolerance = white_level * _OVERSHOOT_FRACTION
        if minimum >= -tolerance and min_peak <= maximum <= white_level + tolerance:
            return 0, white_level
    if minimum == maximum:
        return 0, 1
    return minimum, maximum


def _resize_image(image: Image.Image, image_spec: ImageSpec) -> Image.Image:
    resampling = Image.Resampling[image_spec.resampling.upper()]
    if image_spec.resize_mode == "stretch":
        return image.resize((image_spec.width, image_spec.height), resampling)
    scales = (image_spec.width / image.width, image_spec.height / image.height)
    scale = max(scales) if image_spec.resize_mode == "crop" else min(scales)
    width, height = (max(1, round(side * scale)) for side in image.size)
    scaled = image.resize((width, height), resampling)
    # A crop box that extends beyond the image pads it with black.
    left = int((width - image_spec.width) / 2)
    top = int((height - image_spec.height) / 2)
    return scaled.crop((left, top, left + image_spec.width, top + image_spec.height))


def _describe_failure(source: ImageSource, error: Exception) -> str:
    if not source:
        return "no image is given"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    detail = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, Image.UnidentifiedImageError) or not detail:
        return "not a readable image"
    return f"not a readable image ({detail})"
