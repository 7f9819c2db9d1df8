"""Maps texts to word ids in NumPy."""

from functools import cached_property
from itertools import chain, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annctl.features.tokenizers.words import repeat_row_indices, split_small_batch, split_words

# Arrow hashes the whole vocabulary on every call, which pays off only for larger batches.
_SMALL_BATCH_TEXT_COUNT, _SMALL_BATCH_CHARACTER_COUNT = 256, 30_000


class WordIndex(dict[str, int]):
    """A mapping from words to ids."""

    def encode_texts(
        self, texts: np.ndarray, rules_version: int, unknown_id: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the word ids of all `texts` as one flat array, and each word's row index."""
        if (
            len(texts) > _SMALL_BATCH_TEXT_COUNT
            or sum(map(len, texts)) > _SMALL_BATCH_CHARACTER_COUNT
        ):
            words, row_indices = split_words(texts, rules_version)
            return self.encode_words(words, unknown_id), row_indices
        words_by_text = split_small_batch(texts, rules_version)
        ids = map(self.get, chain.from_iterable(words_by_text), repeat(unknown_id))
        return np.fromiter(ids, np.int32), repeat_row_indices(list(map(len, words_by_text)))

    def encode_words(self, words: pa.Array, unknown_id: int) -> np.ndarray:
        """Returns the id of each of `words`, or `unknown_id`."""
        known_words, ids = self._arrays
        return ids.take(pc.index_in(words, known_words)).fill_null(unknown_id).to_numpy()

    @cached_property
    def _arrays(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(self.keys(), pa.large_string()), pa.array(self.values(), pa.int32())
