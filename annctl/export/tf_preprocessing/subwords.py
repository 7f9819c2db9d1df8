"""The WordPiece and Unigram tokenizers of features/tokenizers/subwords.py, for the SavedModel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from annctl.features.tokenizers.subwords import (
    MAX_CLUSTER_BYTES,
    MAX_CLUSTER_CHARACTERS,
    WORD_START,
    SubwordTokenizer,
)
from annctl.network.backend import tf

# Creates a lookup table from its entries, their key dtype and a default value.
TableFactory = Callable[[dict[Any, int], Any, int], Any]
_NO_MATCH_SCORE = -(1 << 60)


@dataclass(frozen=True)
class _CharacterLayout:
    """Locates the concatenated characters of several words. Each field has shape (characters,)."""

    word_ids: Any
    offsets: Any  # The index within the word.
    remaining_lengths: Any  # The number of characters from this one to the end of the word.


def encode_subwords(
    texts: Any, subwords: SubwordTokenizer, width: int, make_table: TableFactory
) -> Any:
    """Returns token ids of shape (rows, width), with start and end tokens and trailing padding."""
    words = _normalize_and_split(texts, subwords, make_table)[:, :width]
    unique_words, inverse = tf.unique(words.values)
    character_limit = subwords.get_character_limit(width)
    unique_words = tf.strings.substr(unique_words, 0, character_limit, unit="UTF8_CHAR")
    ids = _tokenize_words(
        WORD_START + unique_words, subwords, make_table(subwords.ids, tf.string, 0)
    )
    ids_by_text = words.with_values(tf.gather(ids, inverse)).merge_dims(1, 2)[:, : width - 2]
    start_ids = tf.fill([tf.size(texts), 1], subwords.start_id)
    end_ids = tf.fill([tf.size(texts), 1], subwords.end_id)
    return tf.concat([start_ids, ids_by_text, end_ids], axis=1).to_tensor(shape=[None, width])


def _normalize_and_split(texts: Any, subwords: SubwordTokenizer, make_table: TableFactory) -> Any:
    """Returns the normalized words of each text, as a ragged tensor."""
    characters = tf.strings.unicode_split(texts, "UTF-8")
    rules = subwords.character_map | subwords.compositions
    rule_table = make_table({key: index for index, key in enumerate(rules)}, tf.string, -1)
    rule_indices, originals = rule_table.lookup(characters.values), characters.values
    if subwords.cluster_extenders:
        is_start = _find_cluster_starts(characters, subwords, make_table)
        cluster_rules = _find_cluster_rules(characters.values, is_start, rule_table)
        # A cluster's rule applies at its first character, and its other characters are dropped.
        is_replaced = cluster_rules >= 0
        rule_indices = tf.where(is_replaced, tf.where(is_start, cluster_rules, -1), rule_indices)
        originals = tf.where(is_replaced, "", originals)
    replacements = tf.gather(list(rules.values()), tf.maximum(rule_indices, 0))
    normalized = tf.where(rule_indices < 0, originals, replacements)
    texts = tf.strings.unsorted_segment_join(normalized, characters.value_rowids(), tf.size(texts))
    for pattern, replacement in subwords.replacements:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return tf.RaggedTensor.from_sparse(tf.compat.v1.string_split(texts, " "))


def _find_cluster_starts(
    characters: Any, subwords: SubwordTokenizer, make_table: TableFactory
) -> Any:
    """Returns a flat mask of the ragged `characters` that start a grapheme cluster."""
    is_extender, is_control = (
        make_table(dict.fromkeys(members, 1), tf.string, 0).lookup(characters.values) > 0
        for members in (subwords.cluster_extenders, subwords.control_characters)
    )
    is_text_start = tf.ragged.range(characters.row_lengths()).values == 0
    return is_text_start | ~is_extender | tf.roll(is_control, 1, 0)


def _find_cluster_rules(characters: Any, is_start: Any, rule_table: Any) -> Any:
    """Returns, for each character, the index of the rule that replaces its cluster, or -1."""
    start_flags = tf.cast(is_start, tf.int32)
    cluster_ids = tf.cumsum(start_flags) - 1
    clusters = tf.strings.unsorted_segment_join(characters, cluster_ids, tf.reduce_sum(start_flags))
    rule_indices = -1
    for length in range(1, MAX_CLUSTER_CHARACTERS + 1):  # No key is a prefix of another.
        prefixes = tf.strings.substr(clusters, 0, length, unit="UTF8_CHAR")
        rule_indices = tf.maximum(rule_indices, rule_table.lookup(prefixes))
    is_short = tf.strings.length(clusters) <= MAX_CLUSTER_BYTES
    return tf.gather(tf.where(is_short, rule_indices, -1), cluster_ids)


def _tokenize_words(words: Any, subwords: SubwordTokenizer, id_table: Any) -> Any:
    """Returns the token ids of each word, as a ragged tensor.

    It selects the token that would start at every character, then follows those from each word's
    start. A vocabulary with scores is Unigram; one without is WordPiece (longest match first).
    """
    lengths = tf.strings.length(words, unit="UTF8_CHAR")
    offsets = tf.ragged.range(lengths)
    word_ids = offsets.value_rowids()
    remaining_lengths = tf.gather(lengths, word_ids) - offsets.values
    layout = _CharacterLayout(word_ids, offsets.values, remaining_lengths)
    matches = _look_up_substrings(words, layout, subwords.max_subword_length, id_table)
    if subwords.scores:
        character_ids = tf.where(matches[:, :1] > 0, matches[:, :1], subwords.unknown_id)
        matches = tf.concat([character_ids, matches[:, 1:]], axis=1)
        choices = _select_viterbi_matches(matches, layout, subwords)
    else:
        choices = tf.argmax(
            tf.sign(matches) * tf.range(1, subwords.max_subword_length + 1), 1, tf.int32
        )
    starts = _find_token_starts(choices + 1, layout)
    ids = tf.gather(tf.gather(matches, choices, batch_dims=1), starts)
    word_ids = tf.gather(word_ids, starts)
    is_word_start = tf.gather(layout.offsets, starts) == 0
    if subwords.scores:  # Consecutive unknown tokens are merged.
        is_unknown = ids == subwords.unknown_id
        mask = is_word_start | ~(is_unknown & tf.roll(is_unknown, 1, 0))
    else:  # A word with any unmatched character becomes one unknown token.
        min_ids = tf.math.unsorted_segment_min(ids, word_ids, tf.size(words))
        is_unmatched = tf.gather(min_ids, word_ids) == 0
        ids = tf.where(is_unmatched, subwords.unknown_id, ids)
        mask = is_word_start | ~is_unmatched
    word_count = tf.size(words, tf.int64)
    return tf.RaggedTensor.from_value_rowids(ids[mask], word_ids[mask], word_count, validate=False)


def _look_up_substrings(
    words: Any, layout: _CharacterLayout, max_length: int, id_table: Any
) -> Any:
    """Returns shape (characters, max_length): each substring's id by start and length, or 0."""
    # Substrings grow by concatenation, since `substr` would scan a long word again for each one.
    flat_characters = tf.strings.unicode_split(words, "UTF-8").values
    substrings, columns = flat_characters, [id_table.lookup(flat_characters)]
    for offset in range(1, max_length):
        extended = substrings + tf.roll(flat_characters, -offset, 0)
        is_within_word = offset < layout.remaining_lengths
        substrings = tf.where(is_within_word, extended, "")
        columns.append(tf.where(is_within_word, id_table.lookup(substrings), 0))
    return tf.stack(columns, axis=1)


def _select_viterbi_matches(
    matches: Any, layout: _CharacterLayout, subwords: SubwordTokenizer
) -> Any:
    """Returns each character's column of `matches` that maximizes the score of the word's rest.

    Iteration i computes the best total score of every suffix of i + 1 characters.
    """
    remaining_lengths = layout.remaining_lengths
    scores = tf.cast(tf.gather(subwords.scores_by_id, matches), tf.int64)
    scores = tf.where(matches > 0, scores, tf.constant(_NO_MATCH_SCORE, tf.int64))
    lengths, character_count = (
        tf.range(1, subwords.max_subword_length + 1),
        tf.size(remaining_lengths),
    )
    has_next = lengths < remaining_lengths[:, None]
    next_indices = tf.where(has_next, tf.range(character_count)[:, None] + lengths, character_count)

    # Each iteration reads only its own characters, so the work is linear in a word's length.
    order = tf.argsort(remaining_lengths)
    max_length = tf.maximum(0, tf.reduce_max(remaining_lengths))
    bounds = tf.searchsorted(tf.gather(remaining_lengths, order), tf.range(max_length + 1), "right")

    def update_totals(iteration: Any, totals: Any) -> list[Any]:
        indices = order[bounds[iteration] : bounds[iteration + 1]]
        sums = tf.gather(scores, indices) + tf.gather(totals, tf.gather(next_indices, indices))
        best_sums = tf.reduce_max(sums, axis=1)
        return [iteration + 1, tf.tensor_scatter_nd_update(totals, indices[:, None], best_sums)]

    _, totals = tf.while_loop(
        lambda iteration, _: iteration < max_length,
        update_totals,
        [0, tf.zeros([character_count + 1], tf.int64)],
    )
    return tf.argmax(scores + tf.gather(totals, next_indices), 1, tf.int32)


def _find_token_starts(token_lengths: Any, layout: _CharacterLayout) -> Any:
    """Returns the sorted character indices reached by `token_lengths` from each word's start."""

    def advance_frontier(frontier: Any, visited: Any) -> list[Any]:
        lengths = tf.gather(token_lengths, frontier)
        has_next = lengths < tf.gather(layout.remaining_lengths, frontier)
        return [(frontier + lengths)[has_next], tf.concat([visited, frontier], 0)]

    word_starts = tf.cast(tf.where(layout.offsets == 0)[:, 0], tf.int32)
    _, visited = tf.while_loop(
        lambda frontier, _: tf.size(frontier) > 0,
        advance_frontier,
        [word_starts, word_starts[:0]],
        shape_invariants=[tf.TensorShape([None])] * 2,
    )
    return tf.sort(visited)
