"""Word tokenization rules. RE2 applies the same replacements in Arrow and in TensorFlow."""

from collections.abc import Collection
from functools import cache
from string import ascii_letters, digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Replacements = tuple[tuple[str, str], ...]

_LETTERS = r"\p{L}\p{N}\p{M}"
_ASCII_SYMBOLS = "$%!?"
_EMOJI = (
    r"\p{So}\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2194}\x{25FB}-\x{25FE}\x{2934}\x{2935}"
    r"\x{203C}\x{2049}\x{2139}\x{3030}\x{303D}"
)
_SYMBOLS = rf"%!?％！？¡¿؟\p{{Sc}}{_EMOJI}"
_FLAG = r"[\x{1F1E6}-\x{1F1FF}]{2}"

# Segmenting unspaced scripts needs a dictionary, so syllables and their bigrams replace words.
# Tibetan needs no rule, because a punctuation mark ends each of its syllables.
# Each is a letter, then its vowels and tones and the letters that are stacked on it or close it.
_THAI_SYLLABLE = r"[เ-ไ]?[ก-ฮ][\x{E30}-\x{E3A}\x{E45}\x{E47}-\x{E4E}]*"
_LAO_SYLLABLE = r"[ເ-ໄ]?[ກ-ຮ][\x{EB0}-\x{EBD}\x{EC8}-\x{ECD}]*"
_KHMER_SYLLABLE = r"[ក-ឳ](?:\x{17D2}[ក-ឳ]|[\x{17B4}-\x{17D3}])*"
_BURMESE_SYLLABLE = r"[က-ဪ](?:\x{1039}[က-အ]|[က-အ]\x{1037}?\x{103A}|[\x{102B}-\x{103E}])*"
_UNSPACED_SCRIPTS = (
    *("Han", "Hiragana", "Katakana", "Bopomofo", "Yi", "Thai", "Lao", "Khmer", "Myanmar", "Tai_Le"),
    *("New_Tai_Lue", "Tai_Tham", "Tai_Viet", "Balinese", "Batak", "Buginese", "Javanese"),
)
_UNSPACED_LETTERS = "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS)
_SYLLABLE = "|".join([_THAI_SYLLABLE, _LAO_SYLLABLE, _KHMER_SYLLABLE, _BURMESE_SYLLABLE])
_STANDALONE_TOKEN = rf"(?:{_SYLLABLE}|{_FLAG}|[{_UNSPACED_LETTERS}ー{_SYMBOLS}])\p{{M}}*"

# Arrow and TensorFlow lower-case a final sigma and a dotted I differently.
_FINAL_SIGMA, _DOT_ABOVE = ("ς", "σ"), r"\x{307}"
_EMOJI_STYLE = r"\x{FE0E}\x{FE0F}"


def _make_split_rules(token_characters: str, standalone_pattern: str) -> Replacements:
    """Replaces all but `token_characters` by spaces, and pads `standalone_pattern` with spaces."""
    return (f"[^{token_characters} ]+", " "), (f"({standalone_pattern})", r" \1 ")


# By version. A run stores the version that it was trained with, so an entry never changes.
WORD_RULES: dict[int, Replacements] = {
    1: (
        _FINAL_SIGMA,
        (_DOT_ABOVE, ""),
        *_make_split_rules(f"{_LETTERS}$€£%!?", r"[\p{Han}\p{Hiragana}\p{Katakana}$€£%!?]"),
    ),
    2: (
        _FINAL_SIGMA,
        (f"[{_DOT_ABOVE}{_EMOJI_STYLE}]", ""),
        *_make_split_rules(_LETTERS + _SYMBOLS, _STANDALONE_TOKEN),
    ),
}
LATEST_RULES_VERSION = max(WORD_RULES)
# The ASCII behavior of all versions, as one pattern for lowercase text and as a byte table.
# Both are several times faster than the full rules.
ASCII_RULE = (f"[^a-z0-9 {_ASCII_SYMBOLS}]+|([{_ASCII_SYMBOLS}])", r" \1 ")
_ASCII_TOKEN_BYTES = f"{ascii_letters}{digits}{_ASCII_SYMBOLS}".encode()
_ASCII_TABLE = bytes(
    code if code in _ASCII_TOKEN_BYTES else ord(" ") for code in range(256)
).lower()
# The tokenization of these characters depends on their neighbors.
_CONTEXT_DEPENDENT_PATTERN = r"[\p{M}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\x{1F1E6}-\x{1F1FF}]"
_CONTEXT_MARKER = "\0"  # Every version removes this character.


def split_words(texts: np.ndarray, rules_version: int) -> tuple[pa.Array, np.ndarray]:
    """Returns the words of all `texts` as one flat array, and each word's row index."""
    text = pc.ascii_trim_whitespace(_apply_rules(pa.array(texts, pa.large_string()), rules_version))
    # Splitting an empty text would give one empty word.
    lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
    counts = pc.list_value_length(lists).fill_null(0).to_numpy()
    return pc.list_flatten(lists), repeat_row_indices(counts)


def split_small_batch(texts: np.ndarray, rules_version: int) -> list[list[str]]:
    """Returns each text's words, using a cache of the rules' result for each character.

    Arrow recompiles the patterns on every call, which takes ten times as long as one prediction.
    """
    character_map = _get_character_cache(rules_version)
    non_ascii_text = "".join(text for text in texts if not text.isascii())
    if new_code_points := set(map(ord, non_ascii_text)).difference(character_map):
        character_map.update(_build_character_map(new_code_points, rules_version))
    spaced = [text.translate(character_map) for text in texts]
    if any(_CONTEXT_MARKER in text for text in spaced):
        spaced = _apply_rules(pa.array(texts, pa.large_string()), rules_version).to_pylist()
    return [text.split() for text in spaced]


def repeat_row_indices(counts: np.ndarray | list[int]) -> np.ndarray:
    """Returns each word's row index, given the word count of each row."""
    return np.arange(len(counts), dtype=np.int32).repeat(counts)


@cache
def _get_character_cache(rules_version: int) -> dict[int, str]:
    return _build_character_map(range(128), rules_version)


def _build_character_map(code_points: Collection[int], rules_version: int) -> dict[int, str]:
    spaced = _apply_rules(pa.array(map(chr, code_points), pa.large_string()), rules_version)
    replacements = pc.if_else(
        pc.match_substring_regex(spaced, _CONTEXT_DEPENDENT_PATTERN), _CONTEXT_MARKER, spaced
    )
    return dict(zip(code_points, replacements.to_pylist(), strict=True))


def _apply_rules(texts: pa.Array, rules_version: int) -> pa.Array:
    """Lowercases `texts` and separates their words with spaces."""
    spaced = _apply_ascii_rules(texts)
    is_non_ascii = pc.invert(pc.string_is_ascii(texts))
    if not is_non_ascii.true_count:
        return spaced
    non_ascii_texts = pc.utf8_lower(texts.filter(is_non_ascii))
    for pattern, replacement in WORD_RULES[rules_version]:
        non_ascii_texts = pc.replace_substring_regex(non_ascii_texts, pattern, replacement)
    return pc.replace_with_mask(spaced, is_non_ascii, non_ascii_texts)


def _apply_ascii_rules(texts: pa.Array) -> pa.Array:
    """A fast `_apply_rules`, whose result is valid only for ASCII texts."""
    validity, offsets, content = texts.buffers()
    translated = content.to_pybytes().translate(_ASCII_TABLE)
    spaced = pa.Array.from_buffers(
        texts.type, len(texts), [validity, offsets, pa.py_buffer(translated)]
    )
    for symbol in _ASCII_SYMBOLS:
        if symbol.encode() in translated:
            spaced = pc.replace_substring(spaced, symbol, f" {symbol} ")
    return spaced
