"""The TensorFlow port of data/images/decoding.py, for the SavedModel. A test checks parity."""

from functools import partial
from typing import Any

from annctl.data.images.decoding import JPEG_DOWNSCALE_FACTORS
from annctl.data.images.spec import ImageSpec
from annctl.export.tf_preprocessing.exif import (
    apply_orientation,
    find_jpeg_exif,
    find_png_exif,
    find_webp_exif,
    split_at_marker,
)
from annctl.export.tf_preprocessing.image_formats import (
    decode_bmp,
    decode_gif,
    decode_png,
    decode_webp,
)
from annctl.network.backend import tf

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_SIGNATURE_BYTES = 34
_JPEG_SIGNATURE = b"\xff\xd8\xff"  # RE2 cannot express these bytes.
# RE2 patterns, where \C is any byte. A BMP must have a Windows header and no compression.
_SIGNATURE_PATTERNS = (
    r"\CPNG\C*",
    r"RIFF\C{4}WEBP\C*",
    r"GIF8\C*",
    r"BM\C{12}[\x28\x34\x38\x6c\x7c]\C{15}[\x00\x03]\C*",
)
_UNSUPPORTED_FORMAT_MESSAGE = (
    "A SavedModel decodes JPEG, PNG, WebP, GIF and uncompressed BMP. Convert any other image, "
    "such as HEIC, AVIF or TIFF, or use 'annctl predict'. Batch indices of unsupported images:"
)


def decode_image_batch(encoded: Any, image_spec: ImageSpec) -> Any:
    """Decodes and resizes a batch of image files. One undecodable file fails the whole batch.

    Args:
        encoded: The files' bytes, as a string tensor of shape (rows,).
        image_spec: The output size, channel count and resizing method.

    Returns:
        float32 values from 0 to 255, of shape (rows, height, width, channels).
    """
    prefixes = tf.strings.substr(encoded, 0, _SIGNATURE_BYTES)
    format_matches = tf.stack(
        [
            tf.equal(tf.strings.substr(prefixes, 0, len(_JPEG_SIGNATURE)), _JPEG_SIGNATURE),
            *(tf.strings.regex_full_match(prefixes, pattern) for pattern in _SIGNATURE_PATTERNS),
        ]
    )
    is_supported = tf.reduce_any(format_matches, axis=0)
    unsupported_indices = tf.reshape(tf.where(~is_supported), [-1])
    assertion = tf.raw_ops.Assert(
        condition=tf.reduce_all(is_supported),
        data=[_UNSUPPORTED_FORMAT_MESSAGE, unsupported_indices],
    )
    with tf.control_dependencies([assertion]):
        format_indices = tf.argmax(format_matches, output_type=tf.int32)
    output_spec = tf.TensorSpec(
        [image_spec.height, image_spec.width, image_spec.channels], tf.uint8
    )
    decode = partial(_decode_image, spec=image_spec)
    pixels = tf.map_fn(decode, (encoded, format_indices), fn_output_signature=output_spec)
    return tf.cast(pixels, tf.float32)


def _decode_image(image: tuple[Any, Any], spec: ImageSpec) -> Any:
    encoded, format_index = image

    def decode_png_with_exif() -> tuple[Any, Any]:
        header, _ = split_at_marker(encoded, b"IDAT")
        return decode_png(encoded, header), find_png_exif(header)

    decoders = [
        lambda: (_decode_jpeg(encoded, spec), find_jpeg_exif(encoded)),
        decode_png_with_exif,
        lambda: (decode_webp(encoded), find_webp_exif(encoded)),
        lambda: (decode_gif(encoded), tf.constant(b"")),
        lambda: (decode_bmp(encoded), tf.constant(b"")),
    ]
    pixels, exif = tf.switch_case(format_index, decoders)
    pixels = apply_orientation(pixels, exif, encoded)
    # Resampling takes longer than decoding, even to the same size.
    rgb_shape = [spec.height, spec.width, 3]
    has_shape = tf.reduce_all(tf.equal(tf.shape(pixels), rgb_shape))
    rgb = tf.cond(has_shape, lambda: pixels, lambda: _convert_to_spec(pixels, spec))
    rgb = tf.ensure_shape(rgb, rgb_shape)
    if spec.channels == 3:
        return rgb
    gray = tf.reduce_sum(tf.cast(rgb, tf.float32) * _LUMA_WEIGHTS, axis=-1, keepdims=True)
    return tf.cast(tf.round(gray), tf.uint8)


def _convert_to_spec(pixels: Any, spec: ImageSpec) -> Any:
    """Returns opaque uint8 RGB of the size in `spec`."""
    resized = _resize_image(tf.ensure_shape(_composite_on_white(pixels), [None, None, 3]), spec)
    return tf.saturate_cast(tf.round(resized), tf.uint8)  # Bicubic resampling overshoots at edges.


def _decode_jpeg(encoded: Any, spec: ImageSpec) -> Any:
    """Decodes at the smallest scale that still covers `spec`, like Pillow's draft mode."""
    shorter_side = tf.reduce_min(tf.image.extract_jpeg_shape(encoded)[:2])
    size_ratio = shorter_side // max(spec.height, spec.width)
    branch_index = tf.reduce_sum(tf.cast(size_ratio < JPEG_DOWNSCALE_FACTORS[:-1], tf.int32))
    decode = partial(tf.io.decode_jpeg, encoded, channels=3, dct_method="INTEGER_ACCURATE")
    return tf.switch_case(
        branch_index, [partial(decode, ratio=ratio) for ratio in JPEG_DOWNSCALE_FACTORS]
    )


def _composite_on_white(pixels: Any) -> Any:
    """Converts RGB or RGBA to float32 RGB, on a white background."""
    levels = tf.cast(pixels, tf.float32)

    def apply_alpha() -> Any:
        colors, alpha = tf.split(levels, [3, 1], axis=2)
        return tf.round(255 - (255 - colors) * (alpha / 255))

    return tf.cond(tf.equal(tf.gather(tf.shape(pixels), 2), 4), apply_alpha, lambda: levels)


def _resize_image(pixels: Any, spec: ImageSpec) -> Any:
    size = [spec.height, spec.width]
    if spec.resize_mode == "stretch":
        return tf.image.resize(pixels, size, spec.resampling, antialias=True)
    source_size = tf.cast(tf.shape(pixels)[:2], tf.float64)
    scales = size / source_size
    scale = tf.reduce_max(scales) if spec.resize_mode == "crop" else tf.reduce_min(scales)
    scaled_size = tf.maximum(1, tf.cast(tf.round(source_size * scale), tf.int32))
    scaled = tf.image.resize(pixels, scaled_size, spec.resampling, antialias=True)
    return tf.image.resize_with_crop_or_pad(scaled, *size)
