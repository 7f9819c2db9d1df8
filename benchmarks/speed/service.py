"""Installed size and cold-start latency of the exported service."""

import json
import statistics
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks.dockerfile import (
    execute_instructions,
    get_disk_usage_mb,
    parse_command,
    read_instructions,
)
from benchmarks.measurement import ROOT, BenchmarkOptions, print_row, run_annctl


def run_benchmark(options: BenchmarkOptions) -> None:
    """Builds the people example's service from its Dockerfile and starts it five times."""
    run_annctl("train", ROOT / "configs/people.yaml")
    run_annctl("export", "--format", "service", "--output", "service")
    environment = execute_instructions(Path("service"), Path("app"))
    command = parse_command(dict(read_instructions(Path("service")))["CMD"], 0)
    cold_starts = [_measure_cold_start(command, environment) for _ in range(5)]
    print_row("installed MB", "seconds to the first response", "CPU seconds", "memory MB")
    print_row(
        get_disk_usage_mb(Path("app")), *map(statistics.median, zip(*cold_starts, strict=True))
    )


def _measure_cold_start(
    command: list[str], environment: dict[str, str]
) -> tuple[float, float, float]:
    """Returns the seconds to the first response, the CPU seconds and the memory in MB."""
    start_time = time.perf_counter()
    with psutil.Popen(command, cwd="app", env=environment, stderr=subprocess.PIPE) as server:
        port = int(server.stderr.readline().rpartition(b":")[2].split()[0])
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/predict", json.dumps({"rows": [{"age": 32}]}))
            assert connection.getresponse().status == 200
        seconds = time.perf_counter() - start_time
        usage = sum(server.cpu_times()[:2]), server.memory_info().rss / 1e6
        server.terminate()
    return seconds, *usage
