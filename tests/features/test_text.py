"""Text features: writing systems, truncation, term weighting and row-order invariance."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, predict_with_saved_model, run_cli_json, train_on_dataframe

from annctl.config.schema import ColumnPreprocessingConfig
from annctl.features.ops import ArrayOps
from annctl.features.text.feature import TextFeature
from annctl.features.tokenizers.words import LATEST_RULES_VERSION, split_words
from annctl.runs.run import Run

TEXT_CONFIG = ColumnPreprocessingConfig(type="text")
FILLER_WORDS = [f"word{number}" for number in range(40)]


def make_filler_text(rng, word_count):
    return " ".join(rng.choice(FILLER_WORDS, word_count))


def make_reviews(positive_token, negative_token, row_count=600):
    """The label depends only on the last token."""
    rng = np.random.default_rng(0)
    labels = rng.choice(["yes", "no"], row_count)
    texts = [
        f"{make_filler_text(rng, 8)} {positive_token if label == 'yes' else negative_token}"
        for label in labels
    ]
    return pd.DataFrame({"review": texts, "liked": labels})


@pytest.mark.parametrize(
    ("positive_token", "negative_token"), [("👍", "👎"), ("ดี", "แย่"), ("ល្អ", "អាក្រក់")]
)
def test_informative_token_is_found_in_unsegmented_text(positive_token, negative_token):
    rng = np.random.default_rng(0)
    letters, y_true = list("กขคงจชตทนบ"), np.arange(200) % 2
    noise = ["".join(rng.choice(letters, 9)) for _ in y_true]
    texts = np.array(
        [
            filler + (negative_token, positive_token)[y] + filler
            for filler, y in zip(noise, y_true, strict=True)
        ],
        "O",
    )
    token_ids = TextFeature.from_texts("t", TEXT_CONFIG, texts, True, y_true).transform(
        texts, ArrayOps()
    )
    has_first_token = (token_ids == 2).any(axis=1)
    assert abs(np.corrcoef(has_first_token, y_true)[0, 1]) == pytest.approx(1)


def test_vocabulary_is_invariant_to_row_order():
    rng = np.random.default_rng(0)
    texts = [f"early w{number}" for number in rng.integers(90_000, size=205_000)]
    texts = np.array(texts + ["late arrival"] * 5000, object)
    y_true = rng.normal(size=len(texts))
    feature = TextFeature.from_texts("t", TEXT_CONFIG, texts, True, y_true)
    order = rng.permutation(len(texts))
    assert feature == TextFeature.from_texts("t", TEXT_CONFIG, texts[order], True, y_true[order])
    assert "late arrival" in feature.vocabulary


def test_outlier_length_text_affects_neither_width_nor_vocabulary():
    rng = np.random.default_rng(0)
    texts = np.array([*make_reviews("good", "bad").review, make_filler_text(rng, 100_000)], object)
    y_true = rng.integers(2, size=len(texts))
    feature = TextFeature.from_texts("t", TEXT_CONFIG, texts, True, y_true)
    assert feature.width == 64
    assert np.flatnonzero(feature.find_truncated_rows(texts)).tolist() == [600]
    y_true[-1] = 1 - y_true[-1]
    assert feature == TextFeature.from_texts("t", TEXT_CONFIG, texts, True, y_true)


def test_configured_length_truncates_and_is_reported():
    preprocessing = {"review": {"type": "text", "length": 8}}
    loaded_dataset = make_dataset(make_reviews("good", "bad"), preprocessing=preprocessing)
    feature = loaded_dataset.preprocessor.features_by_column["review"]
    assert "good" not in feature.vocabulary
    assert feature.find_truncated_rows(loaded_dataset.train.get_column("review").values).all()


def encode_from_io_spec(text, io_spec):
    """Encodes `text` as an ONNX client would, from the exported I/O spec alone."""
    words = split_words(np.array([text], object), LATEST_RULES_VERSION)[0].to_pylist()
    tokens = {*words, *map(" ".join, pairwise(words))}
    ids = [index for index, token in enumerate(io_spec["vocabulary"], 2) if token in tokens]
    if len(ids) > io_spec["capacity"]:
        ids = [index for index in ids if index < io_spec["telling_below"]]
    return ([0] * io_spec["capacity"] + ids[: io_spec["capacity"]])[-io_spec["capacity"] :]


@pytest.mark.slow
def test_last_token_of_a_long_text_is_used_in_every_runtime():
    import onnxruntime

    import annctl
    from annctl.runs.litert_runner import LiteRTRunner
    from annctl.runs.run import Run
    from annctl.workflows.export import run_export

    make_reviews("👍", "👎").to_csv("data.csv", index=False)
    run_cli_json("init", "data.csv", "--target", "liked", "--set", "preprocessing.review=text")
    model = annctl.train("config.yaml")
    assert model.metrics["accuracy"] > 0.97

    rng = np.random.default_rng(1)
    prefixes = [
        make_filler_text(rng, word_count) for word_count in (200, 300, 500, 1000, 2000, 20_000)
    ]
    texts = [f"{prefix} {suffix}" for prefix in (*prefixes, "word1 " * 20_000) for suffix in "👍👎"]
    pd.DataFrame({"review": texts}).to_csv("long.csv", index=False)
    result = run_cli_json("predict", "--input", "long.csv", "--output", "out.csv")
    predictions = pd.read_csv("out.csv")
    assert predictions.prediction.tolist() == ["yes", "no"] * 7
    # Repeated tokens are deduplicated, so only the varied texts are truncated.
    assert result["cut"] == {"review": 12}
    assert any("'review' is cut in 12 of 14 rows" in note for note in result["notes"])
    assert "'review' is cut" in run_cli_json("predict", "--review", texts[0])["notes"][0]

    run_export(Run.open(model.path), "onnx", Path("model.onnx"))
    io_spec = json.loads(Path("model.onnx.json").read_text())["columns"][0]
    token_ids = np.array([encode_from_io_spec(text, io_spec) for text in texts], np.float32)
    for probabilities in (
        predict_with_saved_model(model.path, review=texts)["probabilities"],
        LiteRTRunner((model.path / "model.tflite").read_bytes())(token_ids),
        onnxruntime.InferenceSession("model.onnx").run(None, {"prepared": token_ids})[0],
    ):
        np.testing.assert_allclose(probabilities[:, 1], predictions.probability_yes, atol=1e-4)


def test_rare_informative_token_survives_truncation():
    frame = make_reviews("", "", row_count=2000)
    frame.loc[:59, "review"] += "refund"
    frame.loc[:59, "liked"] = "no"
    feature = make_dataset(frame, preprocessing={"review": "text"}).preprocessor.features_by_column[
        "review"
    ]
    long_text = make_filler_text(np.random.default_rng(1), 5000) + " refund"
    ids = feature.transform(np.array([long_text], object), ArrayOps())[0]
    assert feature.vocabulary.index("refund") + 2 in ids


def test_informative_character_is_learned_from_100_rows():
    rng = np.random.default_rng(0)
    characters = [chr(0x4E00 + number) for number in range(60)]
    labels = rng.choice(["yes", "no"], 400)
    suffixes = np.where(labels == "yes", "👍", "👎")
    texts = ["".join(rng.choice(characters, 30)) + suffix for suffix in suffixes]
    frame = pd.DataFrame({"review": texts, "liked": labels})
    frame[100:].to_csv("test.csv", index=False)
    model = train_on_dataframe(frame[:100], {"test": "test.csv"}, preprocessing={"review": "text"})
    assert model.metrics["accuracy"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("word_count", "expected_count"), [(10, 1), (60, 3)])
def test_repeated_tokens_are_counted_only_for_long_texts(word_count, expected_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"text": [make_filler_text(rng, word_count) for _ in range(60)], "y": ["a", "b"] * 30}
    )
    model = train_on_dataframe(frame, preprocessing={"text": "text"}, fit={"epochs": 2})
    texts = ["word0 word0 word1 word0 word0 word0", "word0"]
    feature = Run.open(model.path).preprocessor.features[0]
    token_ids = feature.transform(np.array(texts, object), ArrayOps())
    assert (token_ids == feature.vocabulary.index("word0") + 2).sum(axis=1).tolist() == [
        expected_count,
        1,
    ]
    exported = predict_with_saved_model(model, text=texts)["probabilities"][:, 0]
    assert exported == pytest.approx(
        list(model.predict(pd.DataFrame({"text": texts})).probability_a), abs=1e-5
    )


def test_long_texts_keep_only_significant_bigrams():
    rng = np.random.default_rng(0)
    words = [f"word{number}" for number in range(30)]
    texts = [" ".join([*rng.choice(words, 60), "new york"]) for _ in range(100)]
    feature = TextFeature.from_texts(
        "review",
        ColumnPreprocessingConfig.from_type("text"),
        np.array(texts, object),
        is_bag_of_words=True,
    )
    bigrams = [token for token in feature.vocabulary if " " in token]
    assert "new york" in bigrams
    assert len(bigrams) < 5


def make_long_texts(signal_source, row_count=1500):
    """Zipf-distributed words. The label depends on frequent-word counts or on a rare keyword."""
    rng, frequency = np.random.default_rng(0), 1 / np.arange(10, 5010)
    words = rng.choice(5000, (row_count, 200), p=frequency / frequency.sum())
    labels = rng.integers(2, size=row_count)
    if signal_source == "counts":
        sums = np.where(words < 30, words % 2 - 0.5, 0).sum(axis=1)
        labels = (sums > np.median(sums)).astype(int)
    if signal_source == "keywords":
        words[:, 0] = 5000 + 2 * rng.integers(40, size=row_count) + labels
    return np.array([" ".join(f"w{word}" for word in row) for row in words], object), labels


@pytest.mark.parametrize("signal_source", ["counts", "keywords", "nothing"])
def test_term_frequency_weighting_is_selected_only_if_counts_are_predictive(signal_source):
    texts, labels = make_long_texts(signal_source)
    feature = TextFeature.from_texts("t", TEXT_CONFIG, texts, True, labels)
    assert feature.uses_term_frequency == (signal_source == "counts")
    assert feature.max_token_repeats == (8 if signal_source == "counts" else 3)
    assert feature == TextFeature.from_texts("t", TEXT_CONFIG, texts[::-1], True, labels[::-1])
