"""Executes an exported service's Dockerfile without a container engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def read_instructions(service_directory: Path) -> list[tuple[str, str]]:
    """Returns the Dockerfile's `(instruction, arguments)` pairs."""
    dockerfile = (service_directory / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(r"^([A-Z]+) (.*)", dockerfile, re.MULTILINE)


def execute_instructions(service_directory: Path, app_directory: Path) -> dict[str, str]:
    """Builds `app_directory` with a clean interpreter and returns the image's environment."""
    venv_directory = app_directory.with_name("clean-python").resolve()
    subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
    environment = os.environ | {"PATH": f"{venv_directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    app_directory.mkdir()
    for instruction, arguments in read_instructions(service_directory):
        if instruction == "ENV":
            environment |= dict(setting.split("=") for setting in arguments.split())
        elif instruction == "COPY":
            subprocess.run(
                ["cp", "-r", service_directory / arguments.split()[-2], app_directory], check=True
            )
        elif instruction == "RUN":
            subprocess.run(
                arguments,
                shell=True,
                cwd=app_directory,
                env=environment,
                check=True,
                stdout=subprocess.DEVNULL,
            )
    ignored_paths = (service_directory / ".dockerignore").read_text().split()
    subprocess.run(["rm", "-rf", *ignored_paths], cwd=app_directory, check=True)
    return environment


def parse_command(instruction: str, port: int) -> list[str]:
    """Returns a CMD or HEALTHCHECK command, rewritten to use `port` on the loopback interface."""
    arguments = json.loads(instruction[instruction.index("[") :])
    return [
        argument.replace("8000", str(port)).replace("0.0.0.0", "127.0.0.1")
        for argument in arguments
    ]


def get_disk_usage_mb(directory: Path) -> float:
    """Returns the disk usage of `directory` in megabytes."""
    return sum(path.stat().st_blocks for path in directory.rglob("*")) * 512 / 1e6
