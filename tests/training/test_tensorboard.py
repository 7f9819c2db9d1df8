import sys
from pathlib import Path

import pytest
from helpers import SMALL_MODEL_CONFIG, make_config, make_labeled_dataframe, train_on_dataframe

from annctl.config.raw_config import load_config
from annctl.errors import UserError

FIT = {"epochs": 2, "callbacks": [{"TensorBoard": {"log_dir": "logs"}}]}


def test_the_callback_without_the_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match=r'pip install "\.\[tensorboard\]"'):
        load_config(make_config(make_labeled_dataframe("answer"), fit=FIT))


@pytest.mark.slow
def test_the_callback_logs_each_epoch():
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_on_dataframe(make_labeled_dataframe("answer"), model=SMALL_MODEL_CONFIG["model"], fit=FIT)
    for subdirectory in ("train", "validation"):
        events = EventAccumulator(str(Path("logs", subdirectory))).Reload()
        assert [event.step for event in events.Tensors("epoch_loss")] == [0, 1]
