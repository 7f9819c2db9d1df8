"""Ids of words and bigrams: 0 is padding, 1 is unknown, and the vocabulary follows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from annctl.features.ops import Array, ArrayOps
from annctl.features.tokenizers.word_index import WordIndex

UNKNOWN_ID, FIRST_TOKEN_ID = 1, 2


@dataclass(frozen=True)
class TokenIndex:
    """Converts word ids to bag-of-words ids, on any `ArrayOps` backend."""

    vocabulary: list[str]  # Words, and bigrams joined by a space.

    @property
    def id_count(self) -> int:
        """The embedding's `input_dim`."""
        return len(self.vocabulary) + FIRST_TOKEN_ID

    @cached_property
    def word_index(self) -> WordIndex:
        """The id of each word. Words that occur only in bigrams get ids from `id_count` up."""
        numbered = enumerate(self.vocabulary, FIRST_TOKEN_ID)
        ids = WordIndex((token, token_id) for token_id, token in numbered if " " not in token)
        words = " ".join(token for token in self.vocabulary if " " in token).split()
        bigram_only_words = dict.fromkeys(word for word in words if word not in ids)
        ids.update(
            (word, token_id) for token_id, word in enumerate(bigram_only_words, self.id_count)
        )
        return ids

    def append_bigrams(self, word_ids: Array, ops: ArrayOps) -> Array:
        """Appends bigram ids to `word_ids` of shape (rows, length), doubling the last axis."""
        known_ids = self._zero_unknown_ids(word_ids, ops)
        bigram_ids = self._look_up_bigrams(word_ids[:, :-1], word_ids[:, 1:], ops)
        return ops.xp.concatenate([known_ids, bigram_ids, 0 * known_ids[:, :1]], axis=-1)

    def build_bags(
        self, word_ids: Array, row_indices: Array, max_repeats: int, ops: ArrayOps
    ) -> tuple[Array, Array]:
        """Converts flat word ids to each text's known words and bigrams.

        Returns:
            Token ids and their row indices, sorted by row and then by id. An id occurs at most
            `max_repeats` times per row.
        """
        bigram_ids = self._look_up_bigrams(word_ids[:-1], word_ids[1:], ops)
        bigram_ids = ops.xp.where(row_indices[:-1] == row_indices[1:], bigram_ids, 0)
        ids = ops.xp.concatenate([self._zero_unknown_ids(word_ids, ops), bigram_ids], axis=0)
        row_indices = ops.xp.concatenate([row_indices, row_indices[1:]], axis=0)
        keys = ops.cast(row_indices, "int64") * self.id_count + ops.cast(ids, "int64")
        keys = _limit_repeats(keys[ids > 0], max_repeats, ops)
        row_indices = keys // self.id_count
        return ops.cast(keys - row_indices * self.id_count, "int32"), ops.cast(row_indices, "int32")

    def _zero_unknown_ids(self, word_ids: Array, ops: ArrayOps) -> Array:
        return ops.xp.where((word_ids > UNKNOWN_ID) & (word_ids < self.id_count), word_ids, 0)

    def _look_up_bigrams(self, first: Array, second: Array, ops: ArrayOps) -> Array:
        keys = self._compute_bigram_key(ops.cast(first, "int64"), ops.cast(second, "int64"))
        return ops.look_up_integers(keys, self._bigram_ids)

    @cached_property
    def _bigram_ids(self) -> pd.Series:
        ids = {0: 0}  # The padding entry keeps the table from being empty.
        for token_id, token in enumerate(self.vocabulary, FIRST_TOKEN_ID):
            first, _, second = token.partition(" ")
            if second:
                ids[self._compute_bigram_key(self.word_index[first], self.word_index[second])] = (
                    token_id
                )
        table = pd.Series(ids, dtype=np.int32)
        # pandas builds its hash table lazily, which is not thread-safe.
        table.index.get_indexer([0])
        return table

    def _compute_bigram_key(self, first: Array, second: Array) -> Array:
        return first * (3 * self.id_count) + second


def _limit_repeats(keys: Array, max_repeats: int, ops: ArrayOps) -> Array:
    """Sorts `keys`, keeping each at most `max_repeats` times."""
    if max_repeats == 1:
        return ops.sort_unique(keys)
    sorted_keys, padding = ops.xp.sort(keys), np.full(max_repeats, -1, np.int64)
    shifted_keys = ops.xp.concatenate([padding, sorted_keys], axis=0)[:-max_repeats]
    return sorted_keys[sorted_keys != shifted_keys]
