"""Decodes PNG, WebP, GIF and BMP files in TensorFlow, to the same pixels as Pillow.

Each decoder takes a scalar string tensor and returns uint8 RGB or RGBA of shape (height, width,
channels). TensorFlow's decoders drop a GIF's transparency and a BMP's palette and color masks, so
those two headers are parsed here.
"""

from functools import partial
from typing import Any

import numpy as np

from annctl.export.tf_preprocessing.exif import split_at_marker
from annctl.network.backend import tf

# RE2 patterns, where \C is any byte. A PNG's bit depth and color type follow its first 24 bytes.
_PNG_WITH_ALPHA = r"\C{25}[\x04\x06]\C*|\C*tRNS\C*"
_PNG_WITH_16_BIT_COLOR_KEY = r"\C{24}\x10\x02\C*tRNS\C*"
_GRAY_PALETTE = bytes(level for level in range(256) for _ in range(3))
_GIF_EXTENSION_INTRODUCER, _GIF_GRAPHIC_CONTROL_LABEL = 0x21, 0xF9
_BMP_FILE_HEADER_BYTES = 14
_BMP_MIN_HEADER_BYTES_WITH_ALPHA_MASK = 56
# The red, green, blue and alpha masks of a BMP that specifies none.
_BMP_16_BIT_MASKS = (0x7C00, 0x3E0, 0x1F, 0)
_BMP_32_BIT_MASKS = (0xFF0000, 0xFF00, 0xFF, 0)


def decode_png(encoded: Any, header: Any) -> Any:
    """Decodes a PNG file. `header` is its content before the first IDAT chunk."""

    def decode_with_color_key() -> Any:
        # Pillow compares only the high bytes of 16-bit colors with the transparent color.
        key = tf.io.decode_raw(split_at_marker(header, b"tRNS")[1], tf.uint8, fixed_length=6)
        colors = tf.io.decode_png(encoded, channels=3)
        is_key = tf.reduce_all(tf.equal(colors, tf.gather(key, [0, 2, 4])), 2, keepdims=True)
        return tf.where(is_key, tf.constant(255, tf.uint8), colors)

    # Below 8 bits per pixel, the alpha channel that TensorFlow adds to an opaque file is not 255.
    decode_rgb = partial(tf.io.decode_png, encoded, channels=3)
    decode_rgba = partial(tf.io.decode_png, encoded, channels=4)
    has_alpha = tf.strings.regex_full_match(header, _PNG_WITH_ALPHA)
    has_color_key = tf.strings.regex_full_match(header, _PNG_WITH_16_BIT_COLOR_KEY)
    branch_index = tf.where(has_color_key, 2, tf.cast(has_alpha, tf.int32))
    return tf.switch_case(branch_index, [decode_rgb, decode_rgba, decode_with_color_key])


def decode_webp(encoded: Any) -> Any:
    """Decodes the first frame of a WebP file."""
    return tf.raw_ops.DecodeImage(contents=encoded, expand_animations=False)


def decode_gif(encoded: Any) -> Any:
    """Decodes the first frame of a GIF file. Transparent pixels become white."""
    data = tf.cast(tf.io.decode_raw(encoded, tf.uint8), tf.int32)
    global_palette_bytes = _get_gif_palette_bytes(tf.gather(data, 10))
    frame_offset, transparent_index = _find_first_gif_frame(data, 13 + global_palette_bytes)
    frame_flags = tf.gather(data, frame_offset + 9)
    local_palette_bytes = _get_gif_palette_bytes(frame_flags)

    # Given a gray palette and no transparency, TensorFlow's decoder returns the palette indices.
    interlace_flag = tf.where(frame_flags % 0x80 >= 0x40, b"\x40", b"\x00")
    screen = [tf.strings.substr(encoded, 0, 10), b"\xf7\0\0" + _GRAY_PALETTE]
    descriptor = [b",\0\0\0\0", tf.strings.substr(encoded, frame_offset + 5, 4), interlace_flag]
    image_data = tf.strings.substr(encoded, frame_offset + 10 + local_palette_bytes, -1)
    gray_gif = tf.strings.join([*screen, *descriptor, image_data])
    gray_pixels = tf.raw_ops.DecodeImage(contents=gray_gif, expand_animations=False)

    # The frame may cover only a part of the logical screen.
    packed_pairs = tf.strings.substr(encoded, [6, frame_offset + 1, frame_offset + 5], [4, 4, 4])
    xy_pairs = tf.cast(tf.io.decode_raw(packed_pairs, tf.uint16), tf.int32)
    screen_size, origin, frame_size = tf.unstack(tf.reverse(xy_pairs, [1]), 3)
    indices = tf.slice(tf.gather(gray_pixels, 0, axis=2), [0, 0], frame_size)
    padding = tf.stack([origin, tf.maximum(screen_size - origin - frame_size, 0)], axis=1)
    background_index = tf.maximum(transparent_index, 0)
    indices = tf.pad(tf.cast(indices, tf.int32), padding, constant_values=background_index)

    palette_offset = tf.where(local_palette_bytes > 0, frame_offset + 10, 13)
    palette_bytes = tf.where(local_palette_bytes > 0, local_palette_bytes, global_palette_bytes)
    palette = tf.strings.substr(encoded, palette_offset, palette_bytes)
    palette += tf.strings.substr(_GRAY_PALETTE, palette_bytes, -1)
    colors = tf.reshape(tf.io.decode_raw(palette, tf.uint8), [256, 3])
    is_transparent = tf.equal(np.arange(256, dtype=np.int32)[:, None], transparent_index)
    return tf.gather(tf.where(is_transparent, tf.constant(255, tf.uint8), colors), indices)


def _get_gif_palette_bytes(flags: Any) -> Any:
    return tf.where(flags >= 0x80, tf.bitwise.left_shift(6, flags % 8), 0)


def _find_first_gif_frame(data: Any, start: Any) -> tuple[Any, Any]:
    """Skips extensions from `start`. Returns the frame's offset and transparent index, or -1."""

    def has_more_blocks(offset: Any, in_extension: Any, _transparent_index: Any) -> Any:
        return in_extension | tf.equal(tf.gather(data, offset), _GIF_EXTENSION_INTRODUCER)

    def skip_block(offset: Any, in_extension: Any, transparent_index: Any) -> tuple[Any, Any, Any]:
        # An extension is an introducer and a label, then length-prefixed blocks, then a 0 byte.
        length, label, flags, index = tf.unstack(
            tf.gather(data, offset + tf.constant([0, 1, 3, 6]))
        )
        is_graphic_control = ~in_extension & tf.equal(label, _GIF_GRAPHIC_CONTROL_LABEL)
        has_transparency = is_graphic_control & tf.equal(flags % 2, 1)
        next_offset = offset + tf.where(in_extension, length + 1, 2)
        return next_offset, length > 0, tf.where(has_transparency, index, transparent_index)

    offset, _, transparent_index = tf.while_loop(has_more_blocks, skip_block, (start, False, -1))
    return offset, transparent_index


def decode_bmp(encoded: Any) -> Any:
    """Decodes an uncompressed BMP file."""
    header = tf.io.decode_raw(tf.strings.substr(encoded, 10, 60), tf.int32, fixed_length=60)
    fields = tf.unstack(header, 15)
    pixel_offset, header_bytes, width, height, planes_and_bit_depth, has_masks = fields[:6]
    bit_depth = planes_and_bit_depth // 0x10000
    row_bytes = (width * bit_depth + 31) // 32 * 4
    palette_offset = _BMP_FILE_HEADER_BYTES + header_bytes
    content = tf.strings.substr(encoded, pixel_offset, tf.abs(height) * row_bytes)
    rows = tf.reshape(tf.io.decode_raw(content, tf.uint8), [tf.abs(height), row_bytes])

    def decode_indexed() -> Any:
        shifts = tf.range(8 - bit_depth, -1, -bit_depth)
        shifted = tf.bitwise.right_shift(tf.cast(tf.expand_dims(rows, 2), tf.int32), shifts)
        indices = tf.reshape(shifted % tf.bitwise.left_shift(1, bit_depth), [tf.abs(height), -1])
        palette = tf.strings.substr(encoded, palette_offset, pixel_offset - palette_offset)
        bgra = tf.reshape(tf.io.decode_raw(palette, tf.uint8, fixed_length=1024), [256, 4])
        colors = tf.gather(bgra, [2, 1, 0], axis=1)
        return tf.gather(colors, tf.slice(indices, [0, 0], [-1, width]))

    def decode_bit_fields() -> Any:
        pixel_bytes = bit_depth // 8
        unpadded_rows = tf.slice(rows, [0, 0], [-1, width * pixel_bytes])
        packed = tf.reshape(unpadded_rows, [-1, width, pixel_bytes])
        values = tf.bitcast(tf.pad(packed, [[0, 0], [0, 0], [0, 4 - pixel_bytes]]), tf.int32)
        has_alpha_mask = header_bytes >= _BMP_MIN_HEADER_BYTES_WITH_ALPHA_MASK
        header_masks = tf.stack(fields[11:]) * tf.where(has_alpha_mask, 1, [1, 1, 1, 0])
        default_masks = tf.where(bit_depth > 16, _BMP_32_BIT_MASKS, _BMP_16_BIT_MASKS)
        masks = tf.where(has_masks > 0, header_masks, default_masks)
        masked = tf.bitwise.bitwise_and(tf.expand_dims(values, 2), masks)
        intensities = _cast_unsigned_to_float(masked) / _cast_unsigned_to_float(masks)
        levels = tf.where(tf.equal(masks, 0), 255.0, tf.round(intensities * 255))
        return tf.cast(levels, tf.uint8)

    def decode_24_bit() -> Any:
        bgr = tf.reshape(tf.slice(rows, [0, 0], [-1, width * 3]), [-1, width, 3])
        return tf.reverse(bgr, [2])

    branch_index = tf.cast(bit_depth > 8, tf.int32) + tf.cast(tf.equal(bit_depth, 24), tf.int32)
    pixels = tf.switch_case(branch_index, [decode_indexed, decode_bit_fields, decode_24_bit])
    # Rows are stored bottom-up, unless the height is negative.
    return tf.reverse(pixels, tf.zeros([tf.cast(height > 0, tf.int32)], tf.int32))


def _cast_unsigned_to_float(values: Any) -> Any:
    return tf.cast(tf.bitcast(values, tf.uint32), tf.float32)
