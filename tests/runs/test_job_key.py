"""The job key covers LightGBM's version and the content of pretrained models."""

from importlib.metadata import version
from pathlib import Path

import pytest
from checkpoints import write_text_checkpoint
from helpers import make_config, make_labeled_dataframe

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.errors import UserError
from annctl.features import model_files
from annctl.runs.job import TrainingJob

OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40
AUTO_TEXT_MODEL = "intfloat/e5-small-v2"


def create_job(source=None, is_user_defined_layer=False):
    sections = {"preprocessing": {"kind": {"type": "text", "encoder": source}}}
    if is_user_defined_layer:
        sections = {"model": {"layers": [{"Pretrained": {"source": source}}, "Dense"]}}
    frame = make_labeled_dataframe("answer", 60).assign(kind=["the good room", "the bad stay"] * 30)
    return TrainingJob(load_config(make_config(frame, **sections)))


def describe_models(job):
    return job.describe_pretrained_models(load_dataset(job.config).preprocessor)


def clear_download_caches():
    for function in vars(model_files).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture
def publish_commit(monkeypatch):
    """Adds a commit to the `main` branch of a repository in a private, offline Hub cache."""
    cache_directory = Path("hub").resolve()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(repository, commit, **config):
        directory = cache_directory / f"models--{repository.replace('/', '--')}"
        for name in ("snapshots", "refs"):
            (directory / name).mkdir(parents=True, exist_ok=True)
        write_text_checkpoint(directory / "snapshots" / commit, **config)
        (directory / "refs/main").write_text(commit)
        clear_download_caches()  # as in a new process

    yield publish
    clear_download_caches()


def test_the_key_changes_with_the_lightgbm_version(monkeypatch):
    job = create_job()
    original_key = job.key
    assert job.versions["lightgbm"] == version("lightgbm")
    monkeypatch.setattr(
        "annctl.runs.job.version", lambda name: "99" if name == "lightgbm" else version(name)
    )
    assert create_job().key != original_key


@pytest.mark.parametrize("is_user_defined_layer", [False, True])
@pytest.mark.parametrize("file_name", ["model.safetensors", "tokenizer.json"])
def test_the_key_changes_with_the_content_of_a_model_directory(file_name, is_user_defined_layer):
    path = Path(write_text_checkpoint("model"), file_name)
    original_key = create_job("model", is_user_defined_layer).key
    path.touch()
    assert create_job("model", is_user_defined_layer).key == original_key
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert create_job("model", is_user_defined_layer).key != original_key


@pytest.mark.parametrize(
    ("source", "is_user_defined_layer"),
    [(AUTO_TEXT_MODEL, False), (AUTO_TEXT_MODEL, True), ("auto", False)],
)
def test_the_key_changes_with_the_hub_commit(publish_commit, source, is_user_defined_layer):
    publish_commit(AUTO_TEXT_MODEL, OLD_COMMIT)
    original_key = create_job(source, is_user_defined_layer).key
    publish_commit(AUTO_TEXT_MODEL, NEW_COMMIT)
    assert create_job(source, is_user_defined_layer).key != original_key


def test_auto_records_only_the_model_that_it_chose(publish_commit):
    publish_commit(AUTO_TEXT_MODEL, OLD_COMMIT)
    assert [model.source for model in describe_models(create_job("auto"))] == [AUTO_TEXT_MODEL]


def test_a_pinned_revision_ignores_later_commits(publish_commit):
    source = f"owner/name@{OLD_COMMIT}"
    publish_commit("owner/name", OLD_COMMIT, marker="old")
    original_key = create_job(source).key
    publish_commit("owner/name", NEW_COMMIT, marker="new")
    job = create_job(source)
    assert job.key == original_key
    assert model_files.read_model_json(source)["marker"] == "old"
    assert model_files.read_model_json("owner/name@main")["marker"] == "new"
    [model] = describe_models(job)
    assert model.revision == OLD_COMMIT
    assert model.license == "cc0-1.0"
    assert model.url == f"https://huggingface.co/owner/name/tree/{OLD_COMMIT}"
    with pytest.raises(UserError, match="no revision after '@'"):
        model_files.read_model_json("owner/name@")


@pytest.mark.parametrize(
    ("model_card", "expected_license"),
    [
        ("---\nlicense: other\nlicense_name: custom-1\n---\n", "custom-1"),
        ("---\nlicense: [mit, apache-2.0]\n---\n", "mit, apache-2.0"),
        ("---\nlicense: [\n---\n", None),
        ("No header.", None),
    ],
)
def test_license_is_read_from_the_model_card(model_card, expected_license, caplog):
    Path(write_text_checkpoint("model"), "README.md").write_text(model_card)
    job = create_job("model")
    [model] = describe_models(job)
    assert model.license == expected_license
    assert ("recorded as unknown" in caplog.text) == (expected_license is None)
