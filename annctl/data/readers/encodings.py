"""Detects a text file's encoding with chardet."""

import logging
import re
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import Path

from annctl.data.readers.text_files import open_decompressed
from annctl.data.table import ReadOptions
from annctl.errors import UserError, format_quoted_list

_DEFAULT_LEGACY_ENCODING = "cp1252"
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Windows' code pages, and the other legacy encodings that tables are still saved in.
_LATIN_ENCODINGS = ("cp1250", "cp1252", "cp1254", "cp1257")
_CJK_ENCODINGS = ("cp932", "gb18030", "big5", "cp949", "euc-jp")
_OTHER_SCRIPT_ENCODINGS = ("cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8-r")
_MAX_SAMPLED_LINES = 2000
# chardet's ranking is unreliable within this confidence margin, or with fewer non-ASCII bytes.
_TIE_MARGIN, _MIN_EVIDENCE_BYTES = 0.015, 4
log = logging.getLogger(__name__)


def detect_encoding(
    path: Path, source_name: str, options: ReadOptions, byte_count: int
) -> tuple[str, ReadOptions]:
    """Detects the encoding of a file from its first `byte_count` bytes.

    Returns:
        The encoding, and `options` with `legacy_encoding` set if a legacy encoding was detected.
    """
    import chardet

    with open_decompressed(path) as stream:
        head = stream.read(byte_count + 4)
    if head.isascii():
        head = head[:4096]  # More ASCII would be slower and give the same result.
    detected = chardet.detect(
        head,
        include_encodings=(*_UNICODE_ENCODINGS, _DEFAULT_LEGACY_ENCODING),
        max_bytes=byte_count,
        compat_names=False,
    )["encoding"]
    if options.encoding and not (options.is_inference and str(detected).startswith("utf")):
        return options.encoding, options
    if detected is None:
        raise UserError(
            f"{source_name} is not a text file.", "Check its extension, or set data.encoding."
        )
    if detected != _DEFAULT_LEGACY_ENCODING:
        return "utf-8" if detected == "ascii" else detected, options
    encoding = options.legacy_encoding or _detect_legacy_encoding(head, source_name, options)
    return encoding, replace(options, legacy_encoding=encoding)


def _detect_legacy_encoding(head: bytes, source_name: str, options: ReadOptions) -> str:
    """Scores only the distinct non-ASCII cells, which a table's other cells would outweigh."""
    import chardet

    lines = islice(filterfalse(bytes.isascii, head.splitlines()), _MAX_SAMPLED_LINES)
    cells = filterfalse(bytes.isascii, re.split(rb"[,;\t]", b",".join(lines)))
    sample = b",".join([b"", *dict.fromkeys(cells), b""])
    candidates: tuple[str, ...] = (*_LATIN_ENCODINGS, *_CJK_ENCODINGS)
    if not _has_mostly_accented_words(sample):
        candidates += _OTHER_SCRIPT_ENCODINGS
    ranking = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=candidates, compat_names=False
    )
    has_evidence = len(re.findall(rb"[\x80-\xff]", sample)) >= _MIN_EVIDENCE_BYTES
    min_confidence = ranking[0]["confidence"] - _TIE_MARGIN if has_evidence else 0
    tied_encodings = [
        candidate["encoding"] or _DEFAULT_LEGACY_ENCODING
        for candidate in ranking
        if candidate["confidence"] >= min_confidence
    ]
    if min_confidence <= 0:
        # The ranking omits an encoding that scores 0, which text of only symbols can cause.
        tied_encodings.append(_DEFAULT_LEGACY_ENCODING)
    encoding = (
        _DEFAULT_LEGACY_ENCODING
        if _DEFAULT_LEGACY_ENCODING in tied_encodings
        else tied_encodings[0]
    )
    alternatives = (
        tied_encodings[: tied_encodings.index(_DEFAULT_LEGACY_ENCODING)]
        if encoding == _DEFAULT_LEGACY_ENCODING
        else tied_encodings
    )
    text = sample.decode(encoding, "replace")
    if conflicting := [
        candidate for candidate in alternatives if sample.decode(candidate, "replace") != text
    ]:
        action = "give --encoding" if options.is_inference else "set data.encoding"
        log.warning(
            f"{source_name} is not UTF-8, and its encoding is ambiguous. It is read as {encoding}, "
            f"but may be {format_quoted_list(conflicting, 3)}. If so, {action} or save it as UTF-8."
        )
    return encoding


def _has_mostly_accented_words(sample: bytes) -> bool:
    """Whether most words with non-ASCII bytes also have ASCII letters, as in a Latin script."""
    words = list(filterfalse(bytes.isascii, re.findall(rb"[A-Za-z\x80-\xff]+", sample)))
    return 2 * sum(min(word) < 0x80 for word in words) > len(words)
