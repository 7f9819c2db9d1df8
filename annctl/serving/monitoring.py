"""Prometheus metrics of the server."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric

from annctl.features.input_issues import find_input_issues
from annctl.inference.rows import ParsedRows
from annctl.runs.run import Run

_LATENCY_BUCKETS_SECONDS = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
    60,
)
_ISSUE_DESCRIPTIONS = {
    "missing": "were missing or omitted",
    "unknown": "held a category that training never saw",
    "out_of_range": "lay far outside the training range",
}


class ServerMonitor:
    """Collects the metrics that continue across reloads: request counts and latencies."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        request_counter = prometheus.Counter(
            "annctl_requests", "Requests handled.", ["route", "status"], registry=registry
        )
        latency_histogram = prometheus.Histogram(
            "annctl_request_duration_seconds",
            "Time from a request's arrival to the end of its response.",
            ["route"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        # `labels` validates its arguments and takes a lock on every call.
        self._get_request_counter = cache(request_counter.labels)
        self._get_latency_histogram = cache(latency_histogram.labels)
        self._reload_counter = prometheus.Counter(
            "annctl_reloads", "Changes of the served run.", registry=registry
        )
        self._rejection_counter = prometheus.Counter(
            "annctl_reload_errors", "Runs that --reload did not accept.", registry=registry
        )
        prometheus.ProcessCollector(registry=registry)

    def render_metrics(self, input_monitor: InputMonitor) -> bytes:
        """Returns these metrics and those of a run, in Prometheus' text exposition format."""
        return prometheus.generate_latest(self._registry) + prometheus.generate_latest(
            input_monitor
        )

    def record_request(self, route: str, status: int, duration_seconds: float) -> None:
        """Counts a finished request."""
        self._get_request_counter(route, status).inc()
        self._get_latency_histogram(route).observe(duration_seconds)

    def record_reload(self) -> None:
        """Counts a change of the served run."""
        self._reload_counter.inc()

    def record_rejected_run(self) -> None:
        """Counts a run that is not served because it failed its gates or cannot be used."""
        self._rejection_counter.inc()


class InputMonitor:
    """Collects the metrics of one run: its rows, and each column's input issues.

    Args:
        run: The served run.
        label: The run's name in the response header.
    """

    def __init__(self, run: Run, label: str) -> None:
        self._run = run
        self._run_labels = {"name": run.record.name, "run": label, "version": run.record.job_key}
        self._lock = threading.Lock()  # Large requests are handled in worker threads.
        self._row_count = 0
        self._issue_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def record_rows(self, parsed_rows: ParsedRows) -> None:
        """Counts predicted rows and their input issues. An omitted value counts as missing."""
        run = self._run
        issues = find_input_issues(
            parsed_rows.batch.columns, run.preprocessor, run.record.summaries
        )
        masks = {(issue.kind, issue.feature.column): issue.row_mask for issue in issues}
        for column in set().union(*parsed_rows.imputed_values):
            is_omitted = np.array([column in imputed for imputed in parsed_rows.imputed_values])
            masks["missing", column] = is_omitted | masks.get(("missing", column), False)
        with self._lock:
            self._row_count += len(parsed_rows.imputed_values)
            for (kind, column), mask in masks.items():
                self._issue_counts[kind][column] += int(mask.sum())

    def collect(self) -> Iterator[Metric]:
        """Yields the row metrics. This implements the Prometheus client's collector protocol."""
        with self._lock:
            row_count = self._row_count
            issue_counts = {kind: self._issue_counts[kind].copy() for kind in _ISSUE_DESCRIPTIONS}
        yield InfoMetricFamily("annctl_run", "The run that is served.", value=self._run_labels)
        yield CounterMetricFamily("annctl_rows", "Rows predicted.", value=row_count)
        for kind, description in _ISSUE_DESCRIPTIONS.items():
            counts = CounterMetricFamily(
                f"annctl_{kind}_values", f"Values that {description}.", labels=["column"]
            )
            fractions = GaugeMetricFamily(
                f"annctl_{kind}_share", "Their fraction of all rows so far.", labels=["column"]
            )
            for column in self._run.preprocessor.features_by_column:
                counts.add_metric([column], issue_counts[kind][column])
                fractions.add_metric([column], issue_counts[kind][column] / max(row_count, 1))
            yield from (counts, fractions)
