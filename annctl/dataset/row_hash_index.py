"""Recognizes the rows that a model was trained on by their hashes."""

from dataclasses import dataclass

import numpy as np

from annctl.data.duplicates import make_hashes_unique


@dataclass(frozen=True)
class RowHashIndex:
    """The hashes of a training file's rows, over one set of its columns.

    Attributes:
        training_hashes: Hashes of the training and validation rows.
        test_hashes: Hashes of the test rows.
        has_coincidental_duplicates: If true, the hashes were made unique by occurrence index.
        covers_time: Whether they cover `data.time`, so that no later row can equal a training row.
    """

    training_hashes: np.ndarray
    test_hashes: np.ndarray
    has_coincidental_duplicates: bool
    covers_time: bool = False

    def match_training_rows(self, hashes: np.ndarray) -> np.ndarray:
        """Returns a mask of the training rows among `hashes`, those of a file's labeled rows."""
        if not self.has_coincidental_duplicates:
            return np.isin(hashes, self.training_hashes)
        hashes = make_hashes_unique(hashes)
        if self.covers_time:
            return np.isin(hashes, self.training_hashes)
        # A new row may equal a training row by chance, so only the whole file can be matched.
        for stored_hashes in (
            self.training_hashes,
            np.concatenate([self.training_hashes, self.test_hashes]),
        ):
            if np.array_equal(np.sort(hashes[: len(stored_hashes)]), np.sort(stored_hashes)):
                return np.isin(hashes, self.training_hashes)
        return np.zeros(len(hashes), bool)
