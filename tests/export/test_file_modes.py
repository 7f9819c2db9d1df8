"""File permissions of an exported service."""

import os
import stat
from pathlib import Path

from helpers import ROOT

from annctl.runs.run import Run
from annctl.workflows.export import run_export


def test_service_exported_under_umask_077_is_world_readable():
    original_umask = os.umask(0o077)
    try:
        run_export(Run.open(ROOT / "tests/runs/format_2/binary"), "service", Path("service"))
    finally:
        os.umask(original_umask)
    paths = [Path("service"), *Path("service").rglob("*")]
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    assert modes == {(True, 0o755), (False, 0o644)}
