"""requirements.lock has wheels for every platform that the README names."""

import os
import subprocess
import tomllib

import pytest
from helpers import BIN_DIRECTORY, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
EXTRAS = PROJECT["optional-dependencies"].keys() - {"gpu"}  # NVIDIA's wheels are for Linux.
PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
]


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
def test_lock_file_resolves_on_the_platform(platform):
    extras = [f"--extra={name}" for name in EXTRAS]
    target_options = [
        "--python-version",
        PYTHON_VERSION,
        "--python-platform",
        platform,
        "--only-binary",
        ":all:",
    ]
    command = [BIN_DIRECTORY / "uv", "pip", "compile", "pyproject.toml", "-c", "requirements.lock"]
    process = subprocess.run(
        [*command, *extras, *target_options],
        cwd=ROOT,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
