"""Reads text files in any encoding, optionally compressed, as blocks of UTF-8."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from annctl import limits
from annctl.errors import UserError

_DOS_EOF_MARKER = b"\x1a"
_CODEC_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def get_compression_codec(path: Path) -> str | None:
    """Returns Arrow's codec name for the extension of `path`, or None if it is uncompressed."""
    return _CODEC_BY_SUFFIX.get(path.suffix.lower())


def open_decompressed(path: Path) -> pa.NativeFile:
    """Opens a binary stream that decompresses the file according to its extension."""
    return pa.input_stream(path, get_compression_codec(path))


def read_text_blocks(
    path: Path, source_name: str, encoding: str, block_size: int
) -> Iterator[tuple[bytearray, bool]]:
    """Yields `(block, is_last)`, where each block is UTF-8 and ends at a record boundary.

    Args:
        path: The file to read.
        source_name: The file's name in error messages.
        encoding: The file's encoding.
        block_size: Approximate size in bytes of the first block, from which the format is inferred.
            Later blocks are half as large, because several are processed concurrently.
    """
    later_block_size = block_size // 2
    with pa.transcoding_input_stream(open_decompressed(path), encoding, "utf-8") as stream:
        try:
            block = bytearray(stream.read(len(BOM_UTF8)).removeprefix(BOM_UTF8))
            while next_byte := _extend_block(block, stream, block_size):
                end = _find_last_record_end(block)
                remainder = block[end:] + next_byte
                if end:
                    del block[end:]  # A slice would copy the entire block.
                    yield block, False
                    block_size = later_block_size
                elif len(block) > limits.MAX_LINE_BYTES:
                    raise UserError(
                        f"{source_name} has a row of more than {limits.MAX_LINE_BYTES >> 20} MB.",
                        "Look for a quote that is never closed, or for missing line breaks.",
                    )
                block = remainder
            while block.endswith(_DOS_EOF_MARKER):
                block.pop()
            yield block, True
        except UnicodeError as error:
            raise make_decoding_error(source_name, error) from error


def _extend_block(block: bytearray, stream: pa.NativeFile, byte_count: int) -> bytes:
    """Appends up to `byte_count` bytes to `block`. Returns the next byte, or b"" at end of file."""
    read_size = min(byte_count, 1 << 18)  # Small enough to remain in the CPU cache.
    for _ in range(byte_count // read_size):
        block += stream.read(read_size)
    return stream.read(1)


def detect_line_terminator(block: bytearray) -> bytes:
    """Returns the last byte of the block's line terminator: LF if it contains one, else CR."""
    return b"\n" if b"\n" in block else b"\r"


def make_decoding_error(source_name: str, error: UnicodeError) -> UserError:
    """Builds the error for a file whose bytes are invalid in its encoding."""
    return UserError(
        f"{source_name} cannot be decoded ({error}).",
        "Set data.encoding, or save the file as UTF-8.",
    )


def _find_last_record_end(block: bytearray) -> int:
    """Returns the offset after the last line terminator outside quotes, or 0 if there is none."""
    terminator = detect_line_terminator(block)
    last_line_end = end = block.rfind(terminator) + 1
    quote_count = block.count(b'"', 0, end) if b'"' in block else 0
    while quote_count % 2:
        line_start = block.rfind(terminator, 0, block.rfind(b'"', 0, end)) + 1
        quote_count -= block.count(b'"', line_start, end)
        end = line_start
        if last_line_end - end > 4 * limits.MAX_CELL_CHARACTERS:
            # This exceeds the cell size limit, so the unmatched quote is literal, as in 5" nail.
            return last_line_end
    return end
