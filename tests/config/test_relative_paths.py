"""A config that `tune` or `init` writes to another directory refers to the same files."""

from pathlib import Path

import pytest
import yaml

from annctl.config.raw_config import RawConfig, load_config

CSV_LOGGER = {"CSVLogger": {"filename": "logs/history.csv"}}


@pytest.mark.parametrize(
    "sections",
    [
        {"preprocessing": {"review": {"type": "text", "encoder": "models/small"}}},
        {"model": {"layers": [{"Pretrained": {"source": "models/small"}}, "Dense"]}},
        {"fit": {"callbacks": ["TerminateOnNaN", CSV_LOGGER]}},
        {"fit": {"callbacks": CSV_LOGGER}},
    ],
)
def test_paths_are_rebased_to_the_output_directory(sections):
    Path("project/models/small").mkdir(parents=True)
    content = {"data": {"train": "data.csv", "target": "y"}, **sections}
    Path("project/config.yaml").write_text(yaml.safe_dump(content))
    output_path = Path("out/tuned.yaml")
    output_path.parent.mkdir()
    output_path.write_text(
        yaml.safe_dump(RawConfig.read("project/config.yaml").relocate_content(output_path))
    )
    assert load_config(output_path).to_dict() == load_config("project/config.yaml").to_dict()
    assert str(Path.cwd()) not in output_path.read_text()


@pytest.mark.parametrize("encoder", ["auto", "owner/name", "owner/name@v1"])
def test_hub_names_are_not_rebased(encoder):
    Path("auto").mkdir()
    preprocessing = {"review": {"type": "text", "encoder": encoder}}
    raw_config = RawConfig.read(
        {"data": {"train": "a.csv", "target": "y"}, "preprocessing": preprocessing}
    )
    assert raw_config.relocate_content(Path("out/tuned.yaml"))["preprocessing"] == preprocessing
