"""Applies an image's EXIF orientation in TensorFlow, whose decoders ignore it."""

from typing import Any

from annctl.network.backend import tf

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
_MAX_ENTRY_COUNT = 256
_EXIF_MARKER = b"Exif\0\0"
# For orientations 1 to 8: the permutation of the axes, then which of the first two to reverse.
_PERMUTATIONS = [[0, 1, 2]] * 4 + [[1, 0, 2]] * 4
_FLIPS = [[False, False], [False, True], [True, True], [True, False]] * 2


def split_at_marker(content: Any, marker: bytes) -> tuple[Any, Any]:
    """Returns the bytes before and after the first `marker`, or `(content, b"")` without one."""
    segments = tf.raw_ops.StringSplitV2(input=[content], sep=marker, maxsplit=1).values
    return tf.gather(segments, 0), tf.gather(tf.concat([segments, [b""]], 0), 1)


def find_jpeg_exif(encoded: Any) -> Any:
    """Returns a JPEG file's bytes from the start of its EXIF block; empty if it has none."""
    return split_at_marker(encoded, _EXIF_MARKER)[1]


def find_png_exif(header: Any) -> Any:
    """Returns a PNG header's bytes from the start of its EXIF block; empty if it has none."""
    return split_at_marker(header, b"eXIf")[1]


def find_webp_exif(encoded: Any) -> Any:
    """Returns a WebP file's bytes from the start of its EXIF block; empty if it has none."""
    # The chunk follows the pixel data, which can contain "EXIF", so the TIFF header must match too.
    chunk_pattern = r"EXIF\C{4}(II\*\x00|MM\x00\*)"
    return find_jpeg_exif(tf.strings.regex_replace(encoded, chunk_pattern, _EXIF_MARKER + rb"\1"))


def apply_orientation(pixels: Any, exif: Any, encoded: Any) -> Any:
    """Rotates and flips `pixels` according to the `exif` block of the file `encoded`."""

    def transform_pixels() -> Any:
        orientation = _read_orientation(exif, encoded)
        index = tf.where((orientation >= 1) & (orientation <= 8), orientation - 1, 0)
        transposed = tf.transpose(pixels, tf.gather(_PERMUTATIONS, index))
        return tf.reverse(transposed, tf.reshape(tf.where(tf.gather(_FLIPS, index)), [-1]))

    return tf.cond(tf.equal(exif, b""), lambda: pixels, transform_pixels)


def _read_orientation(exif: Any, encoded: Any) -> Any:
    """Reads the tag from the first image file directory. A later one describes a thumbnail."""
    is_big_endian = tf.equal(tf.strings.substr(exif, 0, 1), b"M")
    multipliers = tf.where(is_big_endian, [256, 1], [1, 256])
    exif_length = tf.strings.length(exif)

    def read_uint16(offset: Any, count: int) -> Any:
        # An offset in a corrupt block may point past the end of the file.
        content = tf.strings.substr(exif, tf.clip_by_value(offset, 0, exif_length), 2 * count)
        pairs = tf.reshape(tf.io.decode_raw(content, tf.uint8, fixed_length=2 * count), [count, 2])
        return tf.reduce_sum(tf.cast(pairs, tf.int32) * multipliers, axis=1)

    directory_offset = tf.reduce_sum(read_uint16(4, 2) * multipliers * multipliers)
    words_per_entry = _ENTRY_BYTES // 2
    directory = read_uint16(directory_offset, 1 + _MAX_ENTRY_COUNT * words_per_entry)
    entry_count, entries = tf.split(directory, [1, -1])
    entries = tf.reshape(entries, [-1, words_per_entry])
    tags, _, _, _, first_words, second_words = tf.unstack(entries, axis=1)
    is_orientation = tf.equal(tags, _ORIENTATION_TAG) & (tf.range(_MAX_ENTRY_COUNT) < entry_count)
    # One of an entry's two value words is 0, whether the value has 16 or 32 bits.
    orientation = tf.reduce_max(tf.where(is_orientation, first_words + second_words, -1))
    return tf.cond(orientation >= 0, lambda: orientation, lambda: _read_xmp_orientation(encoded))


def _read_xmp_orientation(encoded: Any) -> Any:
    """Reads the XMP orientation, which Pillow uses if the EXIF block has no such tag."""
    _, remainder = split_at_marker(encoded, b"tiff:Orientation")
    digit = tf.strings.regex_replace(tf.strings.substr(remainder, 0, 3), r'^(="|>)', "")
    character_code = tf.io.decode_raw(digit, tf.uint8, fixed_length=1)
    return tf.cast(tf.squeeze(character_code), tf.int32) - ord("0")
