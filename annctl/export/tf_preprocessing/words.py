"""The TensorFlow port of features/tokenizers/words.py, for the SavedModel. Tests check parity."""

from typing import Any

from annctl.features.tokenizers.words import ASCII_RULE, WORD_RULES
from annctl.network.backend import tf


def split_words(texts: Any, rules_version: int) -> tuple[Any, Any]:
    """Returns the words of all `texts` as one flat tensor, and the row index of each word."""
    is_non_ascii = tf.strings.length(texts) > tf.strings.length(texts, unit="UTF8_CHAR")
    non_ascii_indices = tf.where(is_non_ascii)
    # UTF-8 lowercasing would truncate a text at its first NUL.
    non_ascii_texts = tf.strings.regex_replace(tf.gather_nd(texts, non_ascii_indices), r"\x00", " ")
    non_ascii_texts = tf.strings.lower(non_ascii_texts, encoding="utf-8")
    for pattern, replacement in WORD_RULES[rules_version]:
        non_ascii_texts = tf.strings.regex_replace(non_ascii_texts, pattern, replacement)
    normalized = tf.strings.regex_replace(tf.strings.lower(texts), *ASCII_RULE)
    normalized = tf.tensor_scatter_nd_update(normalized, non_ascii_indices, non_ascii_texts)
    # This is faster than the ragged split, and skips empty words.
    words = tf.raw_ops.StringSplit(input=normalized, delimiter=" ")
    return words.values, tf.cast(words.indices[:, 0], tf.int32)
