"""Importing plugins: their hashes, their errors, and the names that they make available."""

import hashlib
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import make_config, make_labeled_dataframe

from annctl.config import plugins
from annctl.config.custom_objects import list_custom_objects
from annctl.config.raw_config import load_config
from annctl.errors import UserError
from annctl.network.components import make_component
from annctl.network.plugins import load_plugin_copies, load_plugins
from annctl.runs.job import TrainingJob

HEADER = "import keras\nregister = keras.saving.register_keras_serializable\n"
LOSS = "@register()\ndef {}(y_true, y_pred, power=2):\n    return abs(y_true - y_pred) ** power\n"
LAYER = "@register({})\nclass {}(keras.layers.Layer):\n    pass\n"


def write_plugin(source, name="my_code.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(HEADER + source)
    return name


def load_sections(**sections):
    return load_config(make_config(make_labeled_dataframe("amount", 30), **sections))


@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"layers": ["Mine", "Dense"]}},
        {"model": {"layers": [{"Residual": [{"Dense": {"activation": "Mine"}}]}]}},
        {"compile": {"loss": "Mine"}},
        {"compile": {"metrics": "Mine"}},
        {"compile": {"optimizer": "Mine"}},
        {"compile": {"optimizer": {"Adam": {"learning_rate": "Mine"}}}},
        {"fit": {"callbacks": "Mine"}},
    ],
)
def test_config_alone_imports_nothing_and_names_the_flag(sections):
    write_plugin("raise SystemExit", "Mine.py")
    with pytest.raises(UserError, match=r"(?s)'Mine' is not.*--plugin FILE"):
        load_sections(**sections)


def test_error_distinguishes_unregistered_code_from_the_wrong_kind():
    load_plugins([write_plugin(LOSS.format("power_loss") + "class Gate(keras.Layer): pass\n")])
    with pytest.raises(UserError, match=r"register_keras_serializable\(\) above 'Gate' in my_code"):
        load_sections(model={"layers": ["Gate", "Dense"]})
    with pytest.raises(UserError, match=r"registered, but is not a subclass of keras\.optim"):
        load_sections(compile={"optimizer": "power_loss"})
    with pytest.raises(UserError, match="Did you mean 'power_loss'"):
        load_sections(compile={"loss": "power_los"})


def test_custom_object_shadows_a_builtin_only_where_the_config_names_it():
    load_plugins([write_plugin(LOSS.format("tweedie") + LAYER.format("", "Residual"))])
    layers = [{"Parallel": {"branches": [["Residual"], {"layers": "Residual"}]}}, "Dense"]
    config = load_sections(model={"layers": layers}, compile={"loss": {"tweedie": {"power": 3}}})
    assert config.compile.loss == {"Custom>tweedie": {"power": 3}}
    assert str(config.model.layers).count("Custom>Residual") == 2
    assert make_component("loss", config.compile.loss, config, ())(np.zeros(1), np.full(1, 2)) == 8
    assert load_sections(compile={"loss": "Tweedie"}).compile.loss == {"Tweedie": {}}


def test_name_in_two_packages_needs_its_package():
    load_plugins([write_plugin(LAYER.format("'a'", "Gate") + LAYER.format("'b'", "Gate"))])
    with pytest.raises(UserError, match="Write one of 'a>Gate', 'b>Gate'"):
        load_sections(model={"layers": ["Gate", "Dense"]})
    load_sections(model={"layers": ["b>Gate", "Dense"]})


def test_job_key_covers_a_plugin_and_the_modules_beside_it(monkeypatch):
    config, keys = load_sections(), []
    for constant in (1, 2, 1):  # An edit that keeps the file's size.
        write_plugin(f"VALUE = {constant}", "code/constants.py")
        load_plugins([write_plugin("import constants", "code/my_code.py")])
        assert constant == sys.modules["constants"].VALUE
        digest = hashlib.sha256(Path("code/constants.py").read_bytes()).hexdigest()
        assert plugins.compute_plugin_digests()["constants.py"] == digest
        keys.append(TrainingJob(config).key)
        monkeypatch.setattr(plugins, "_loaded_plugins", {})
        del sys.modules["constants"], sys.modules["my_code"]
    assert keys[0] == keys[2] != keys[1] != TrainingJob(config).key


@pytest.mark.parametrize("name", ["random.py", "my-code.py"])
def test_file_name_need_not_be_a_free_module_name(name):
    standard_module = sys.modules["random"]
    load_plugins([write_plugin(LOSS.format("power_loss"), name), name])
    assert list(list_custom_objects()) == ["Custom>power_loss"]
    assert list(plugins.compute_plugin_digests()) == [name]
    assert sys.modules["random"] is standard_module


@pytest.mark.parametrize("location", ["my_package.losses", "my_package/losses.py"])
def test_another_process_loads_a_plugin_from_its_sources(location, monkeypatch):
    write_plugin("", "my_package/__init__.py")
    write_plugin(LOSS.format("power_loss"), "my_package/losses.py")
    original_path = list(sys.path)
    load_plugins([location])
    [plugin], digests = plugins.list_plugins(), plugins.compute_plugin_digests()
    Path("my_package").rename("moved")
    monkeypatch.setattr(plugins, "_loaded_plugins", {})
    monkeypatch.setattr(sys, "path", original_path)
    for name in ("my_package", "my_package.losses", "losses"):
        sys.modules.pop(name, None)
    load_plugin_copies([plugin, plugin])
    [copy] = plugins.list_plugins()
    assert copy.root_directory != plugin.root_directory
    assert plugins.compute_plugin_digests() == digests


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 1 / 0", r'my_code.py", line 3, in <module>\s+x = 1 / 0'),
        ("def f(:", r'my_code.py", line 3\s+def f\(:'),
        ("import absent_library", "No module named 'absent_library'"),
        ("@register()\nclass Stop(keras.callbacks.Callback): pass", "needs no decorator"),
    ],
)
def test_import_error_shows_the_users_line(source, expected):
    with pytest.raises(plugins.PluginError, match=expected) as caught:
        load_plugins([write_plugin(source)])
    assert "annctl/" not in caught.value.hint


@pytest.mark.parametrize(
    ("location", "expected"),
    [("absent.py", "no such file"), ("absent", "no such module"), ("a/b", "expected a .py file")],
)
def test_missing_plugin_is_a_usage_error(location, expected):
    with pytest.raises(UserError, match=f"--plugin {location}: .*{expected}"):
        load_plugins([location])
