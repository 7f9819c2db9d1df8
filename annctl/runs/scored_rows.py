"""Model outputs on labeled rows. A run stores those of its test rows in test.npz."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from annctl.dataset.exclusions import RowExclusions
from annctl.runs.compat.format_1 import derive_training_mask
from annctl.runs.record import InputIssueCounts
from annctl.runs.run import ROW_HASHES_FILE, TEST_ROWS_FILE, Run
from annctl.tasks.targets import Targets


@dataclass(frozen=True)
class ScoredRows:
    """The outputs, targets and metadata that evaluation needs, without the features.

    Attributes:
        output: Model outputs of shape (rows, units).
        y_true_by_target: The true values of each target.
        row_indices: Each row's index in the source table.
        slice_values: Each row's value, by slice column.
        sample_weight: Each row's weight, if the run has a weight column.
        last_value: The target's last observed value, for sequence data.
        in_training_set: Mask of the rows that the run was trained on, if that is known.
        group_ids: Equal for rows that are not statistically independent.
        input_issue_counts: Counts of missing, unknown, out-of-range and truncated inputs.
        exclusions: The rows of the source that were not evaluated.
        held_out_targets: If `output` is from the model before a refit, the targets that decode it.
    """

    output: np.ndarray
    y_true_by_target: list[np.ndarray]
    row_indices: np.ndarray
    slice_values: dict[str, np.ndarray]
    sample_weight: np.ndarray | None = None
    last_value: np.ndarray | None = None
    in_training_set: np.ndarray | None = None
    group_ids: np.ndarray | None = None
    input_issue_counts: InputIssueCounts = field(default_factory=lambda: InputIssueCounts())
    exclusions: RowExclusions = field(default_factory=RowExclusions)
    held_out_targets: Targets | None = None

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return self._with_arrays(
            {name: array[selection] for name, array in self._to_arrays().items()}
        )

    @property
    def row_weights(self) -> np.ndarray:
        """`sample_weight`, or ones if the run has no weight column."""
        return np.ones(len(self)) if self.sample_weight is None else self.sample_weight

    @classmethod
    def concatenate(cls, chunks: list[Self]) -> Self:
        """Concatenates `chunks`. Empties the list, so that the outputs are in memory only once."""
        end = sum(map(len, chunks))
        output = np.empty((end, *chunks[0].output.shape[1:]), chunks[0].output.dtype)
        chunk_arrays = []
        while chunks:
            chunk = chunks.pop()
            output[end - len(chunk) : end] = chunk.output
            end -= len(chunk)
            chunk_arrays.append(replace(chunk, output=np.empty(0))._to_arrays())
        arrays = {
            name: np.concatenate([by_key[name] for by_key in reversed(chunk_arrays)])
            for name in chunk_arrays[0]
        }
        return chunk._with_arrays(arrays | {"output": output})

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Loads the rows on which `run` was evaluated."""
        record, arrays = run.record, run.load_arrays(TEST_ROWS_FILE)
        if not record.data.stores_training_mask:
            hashes, has_coincidental_duplicates = (
                run.load_arrays(ROW_HASHES_FILE),
                record.tabular_data.has_coincidental_duplicates,
            )
            arrays["seen"] = derive_training_mask(
                hashes, record.evaluation_split, has_coincidental_duplicates
            )
        placeholder = np.empty(0)
        template = cls(
            placeholder,
            [placeholder] * len(run.targets),
            placeholder,
            dict.fromkeys(record.data.slice_columns, placeholder),
            input_issue_counts=record.input_issue_counts,
            exclusions=record.test_exclusions,
            held_out_targets=record.refit.held_out_targets if record.refit else None,
        )
        return template._with_arrays(arrays)

    def save(self, run_directory: Path) -> None:
        """Writes the arrays to test.npz. The other fields are stored in run.json."""
        np.savez(run_directory / TEST_ROWS_FILE, allow_pickle=False, **self._to_arrays())

    def _to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays by their keys in test.npz."""
        arrays = {
            "output": self.output,
            "rows": self.row_indices,
            "weight": self.sample_weight,
            "last_value": self.last_value,
            "seen": self.in_training_set,
            "units": self.group_ids,
        }
        arrays |= {
            _get_y_true_key(index): y_true for index, y_true in enumerate(self.y_true_by_target)
        }
        arrays |= {
            f"slice_{index}": values for index, values in enumerate(self.slice_values.values())
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def _with_arrays(self, arrays: dict[str, Any]) -> Self:
        """Inverts `_to_arrays`."""
        y_true_by_target = [
            arrays[_get_y_true_key(index)] for index in range(len(self.y_true_by_target))
        ]
        slice_values = {
            name: arrays[f"slice_{index}"] for index, name in enumerate(self.slice_values)
        }
        return replace(
            self,
            output=arrays["output"],
            y_true_by_target=y_true_by_target,
            row_indices=arrays["rows"],
            slice_values=slice_values,
            sample_weight=arrays.get("weight"),
            last_value=arrays.get("last_value"),
            in_training_set=arrays.get("seen"),
            group_ids=arrays.get("units"),
        )


def _get_y_true_key(target_index: int) -> str:
    return f"truth_{target_index}" if target_index else "truth"
