"""`annctl init`."""

from pathlib import Path

from annctl.config.data import format_target_setting
from annctl.config.document import ConfigError
from annctl.config.raw_config import RawConfig
from annctl.errors import UserError
from annctl.files import write_text_atomically
from annctl.pipelines.registry import get_draft_pipeline
from annctl.reports.config_file import format_commented_config
from annctl.reports.results import InitResult

_ORIGIN = "init"  # The location of the keys that the arguments of `init` give.


def run_init(data_path: Path, targets: list[str], output: Path, overrides: list[str]) -> InitResult:
    """Writes a config with the settings inferred from the data, and describes the data."""
    if output.exists() and output.stat().st_size:
        problem = f"{output} exists, and will not be overwritten."
        raise UserError(problem, "Name another file with --output.")
    name = data_path.resolve().name.partition(".")[0][:80] or "model"
    content = {
        "name": name,
        "data": {"train": str(data_path), "target": format_target_setting(targets)},
    }
    raw_config = RawConfig.read(content, overrides)
    raw_config.locations.origin = _ORIGIN
    try:
        description, data_settings, preprocessing = get_draft_pipeline(raw_config).infer_config(
            raw_config
        )
    except UserError as error:
        raise _restate_for_options(error, targets) from error
    write_text_atomically(
        output,
        format_commented_config(
            raw_config.relocate_content(output), data_settings, preprocessing, description
        ),
    )
    return InitResult(description, str(output))


def _restate_for_options(error: UserError, targets: list[str]) -> UserError:
    """Names the option of `init` in place of the config key, since no config exists yet."""
    problem, hint = error.problem, error.hint
    if "data." in hint:
        hint += " With init, give such a key as --set 'KEY=VALUE'."
    if isinstance(error, ConfigError):
        if error.key == ("data", "horizon"):
            problem = f"--horizon: {error.detail}"
        elif error.key == ("data", "target") and error.location == _ORIGIN:
            problem = f"--target: {error.detail}" if targets else "--target is required."
    return UserError(problem, hint)
