"""Dynamic batching: concurrent small requests share a forward pass, if no result changes.

A table's column has one type, so cells are coerced to a common type: `true` beside `0.5` could
become `1.0`. Requests are therefore batched only if their cells have the same types.
"""

from collections.abc import Hashable
from typing import Any

from annctl.data.categorical_array import normalize_category
from annctl.data.readers.records import MAX_EXACT_INTEGER
from annctl.features.capabilities import VocabularyFeature
from annctl.inference.predictor import Predictor
from annctl.inference.rows import InputRecord, RowsCallback, predict_rows
from annctl.serving.request_queue import RequestQueue

RowResults = list[dict[str, Any]]


class RequestBatcher:
    """Predicts the rows of concurrent requests in batches."""

    def __init__(self, predictor: Predictor, on_predicted: RowsCallback | None = None) -> None:
        self._on_predicted = on_predicted
        self._predictor = predictor
        # Even a small image file may take long to decode.
        has_images = bool(predictor.run.preprocessor.image_features)
        self._queue = RequestQueue(self._predict_requests, uses_thread=has_images)
        features = predictor.run.preprocessor.features
        self._mixable_types = {feature.column: feature.mixable_types for feature in features}
        self._categorical_columns = [
            feature.column for feature in features if isinstance(feature, VocabularyFeature)
        ]

    async def predict(self, rows: list[InputRecord]) -> RowResults:
        """Returns the same results that `rows` would get without batching."""
        return await self._queue.submit(rows, self._get_batch_key(rows))

    def _get_batch_key(self, rows: list[InputRecord]) -> Hashable:
        """Returns a key that is equal for requests that can be batched together."""
        keys = set(map(self._get_row_key, rows))
        return keys.pop() if len(keys) == 1 else object()

    def _get_row_key(self, row: InputRecord) -> Hashable:
        unexpected_types = []
        for name, value in row.items():
            value_type = type(value)
            if value_type is int and abs(value) > MAX_EXACT_INTEGER:
                return object()
            if value_type in self._mixable_types.get(name, ()) or value is None:
                continue
            if value_type is str:  # How a number or date string parses can depend on other rows.
                return object()
            unexpected_types.append((name, value_type))
        return frozenset(unexpected_types)

    def _predict_requests(self, requests: list[list[InputRecord]]) -> list[RowResults]:
        rows = [row for request in requests for row in request]
        results = predict_rows(self._predictor, rows, "rows", on_predicted=self._on_predicted)
        if len(requests) == 1:
            return [results]
        # A note quotes a category's most common spelling, which may come from another request.
        notes_may_differ = _has_notes(results) and self._has_mixed_spellings(rows)
        outcomes, start = [], 0
        for request in requests:
            request_results = results[start : start + len(request)]
            start += len(request_results)
            if notes_may_differ and _has_notes(request_results):
                # Without `on_predicted`, since the rows are already reported.
                request_results = predict_rows(self._predictor, request, "rows")
            outcomes.append(request_results)
        return outcomes

    def _has_mixed_spellings(self, rows: list[InputRecord]) -> bool:
        for name in self._categorical_columns:
            spellings = {str(row.get(name)) for row in rows}
            if len(set(map(normalize_category, spellings))) < len(spellings):
                return True
        return False


def _has_notes(results: RowResults) -> bool:
    return any(result["notes"] for result in results)
