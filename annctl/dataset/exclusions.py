"""Counts the rows of a source that are excluded, by reason."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from annctl.reason_codes import Reason, ReasonCode

MISSING_TARGET = Reason(ReasonCode.MISSING_TARGET)
ZERO_WEIGHT = Reason(ReasonCode.ZERO_WEIGHT)
ZERO_EXPOSURE = Reason(ReasonCode.ZERO_EXPOSURE)
UNREADABLE_IMAGE = Reason(ReasonCode.UNREADABLE_IMAGE)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RowExclusions:
    """Immutable counts of excluded rows.

    Attributes:
        row_counts: The positive row count of each reason, in order of first occurrence.
        failed_row_count: Number of those rows that have a target and whose prediction failed.
    """

    row_counts: Mapping[Reason, int] = field(default_factory=dict)
    failed_row_count: int = 0

    def with_exclusions(self, row_counts: Mapping[Reason, int]) -> Self:
        """Returns a copy that also counts rows which need no prediction or score."""
        totals = dict(self.row_counts)
        for reason, row_count in row_counts.items():
            if row_count:
                totals[reason] = totals.get(reason, 0) + int(row_count)
        return replace(self, row_counts=totals)

    def with_failures(self, row_counts: Mapping[Reason, int]) -> Self:
        """Returns a copy that also counts rows whose prediction failed.

        The warm-up rows at the start of a series are excluded, but are not failures.
        """
        failed_row_count = sum(
            int(row_count)
            for reason, row_count in row_counts.items()
            if reason.code is not ReasonCode.WINDOW_WARM_UP
        )
        exclusions = self.with_exclusions(row_counts)
        return replace(exclusions, failed_row_count=self.failed_row_count + failed_row_count)

    @property
    def unlabeled_row_count(self) -> int:
        """The number of rows without a target."""
        return self.row_counts.get(MISSING_TARGET, 0)

    def log_warnings(self, used_row_count: int, origin: str) -> None:
        """Logs one warning for each reason. `origin` names the source."""
        total = used_row_count + sum(self.row_counts.values())
        for reason, row_count in self.row_counts.items():
            log.warning(f"{row_count:,} of {total:,} rows in {origin} are excluded: {reason}.")
