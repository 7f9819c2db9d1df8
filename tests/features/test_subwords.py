"""A pretrained model's tokenizer, in Python and in TensorFlow."""

import unicodedata
from dataclasses import asdict

import numpy as np
import pytest
from checkpoints import UNIGRAMS, WORDPIECES, write_text_checkpoint
from tokenizers import Tokenizer

from annctl.export.tf_preprocessing.ops import GraphOps
from annctl.features.model_files import get_model_file
from annctl.features.pretrained.model_specs import needs_multilingual_model
from annctl.features.tokenizers.subwords import SubwordTokenizer
from annctl.features.tokenizers.tokenizer_json import load_tokenizer
from annctl.network.backend import tf


def tokenize_text(tokenizer, vocabulary, text, max_length=16):
    ids, is_truncated = tokenizer.encode(np.array([text], object), max_length)
    return " ".join(vocabulary[token_id - 1] for token_id in ids[0] if token_id), bool(
        is_truncated[0]
    )


def test_wordpiece_uses_longest_match_first():
    tokenizer = load_tokenizer(write_text_checkpoint("model"))
    for text, expected in {
        "": "[CLS] [SEP]",
        "CAFÉS,\tnot stay\u00ading!": "[CLS] cafe ##s , not stay ##ing ! [SEP]",
        "rooms好坏 roomy": "[CLS] room ##s 好 [UNK] [UNK] [SEP]",
        "[SEP]": "[CLS] [ s ##ep ] [SEP]",
    }.items():
        assert tokenize_text(tokenizer, WORDPIECES, text) == (expected, False)
    assert tokenize_text(tokenizer, WORDPIECES, "the rooms", 5) == (
        "[CLS] the room ##s [SEP]",
        False,
    )
    assert tokenize_text(tokenizer, WORDPIECES, "the rooms", 4) == ("[CLS] the room [SEP]", True)


def test_unigram_selects_the_most_probable_segmentation():
    tokenizer = load_tokenizer(write_text_checkpoint("model", unigram=True))
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", *UNIGRAMS]
    assert (
        tokenize_text(tokenizer, vocabulary, "ａｂ  a\nbxy好")[0] == "<s> ▁ ab ▁a ▁ b <unk> 好 </s>"
    )


@pytest.mark.parametrize("unigram", [False, True])
def test_tensorflow_and_numpy_token_ids_match(unigram):
    tokenizer, rng = (
        load_tokenizer(write_text_checkpoint("model", unigram)),
        np.random.default_rng(0),
    )
    fragments = [*"aabb   sÉ好坏,▁\n\x00\u0301👍한ﬁ", "room", "ing", "<s>", "[SEP]", "ab" * 60]
    texts = ["".join(rng.choice(np.array(fragments, object), size % 30)) for size in range(600)]
    for batch in (texts, [""]):
        actual = GraphOps([]).look_up_subwords(tf.constant(batch), tokenizer, 70)
        assert np.array_equal(actual, tokenizer.encode(np.array(batch, object), 70)[0])


def generate_texts(fragments, max_fragment_count, text_count=300):
    rng, fragments = np.random.default_rng(0), np.array(fragments, object)
    sizes = rng.integers(max_fragment_count, size=text_count)
    return ["".join(rng.choice(fragments, size)) for size in sizes]


def assert_ids_match_tokenizers(source, texts, max_length):
    """Compares the NumPy and TensorFlow token IDs, excluding the start and end tokens."""
    reference = Tokenizer.from_file(get_model_file(source, "tokenizer.json")).compile()
    tokenizer = load_tokenizer(source)
    token_ids = tokenizer.encode(np.array(texts, object), max_length)[0]
    for text, row in zip(texts, token_ids, strict=True):
        expected = reference.encode(text, add_special_tokens=False, padding=None, truncation=None)
        assert (row[row > 0][1:-1] - 1).tolist() == expected.ids[: max_length - 2], ascii(text)
    assert np.array_equal(
        GraphOps([]).look_up_subwords(tf.constant(texts), tokenizer, max_length), token_ids
    )


@pytest.mark.parametrize("unigram", [False, True])
@pytest.mark.parametrize(
    ("fragments", "max_fragment_count"),
    [
        ([*"abees \n\x85\xa0ａ²ﬁ好▁\uf0b7\u0301\u0301\u0302\u0323\ufe0f\u200d\U0002b820"], 12),
        (["ab", "ab", "a", "ba"], 130),
        (["s"], 130),
    ],
    ids=["combining_marks", "long_runs", "long_words"],
)
def test_ids_match_the_tokenizers_library(unigram, fragments, max_fragment_count):
    texts = generate_texts(fragments, max_fragment_count)
    assert_ids_match_tokenizers(write_text_checkpoint("model", unigram), texts, max_length=200)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    ["intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"],
)
def test_ids_of_the_default_models_match_the_tokenizers_library(source):
    decomposed = unicodedata.normalize("NFD", "Crème brûlée déjà Việt größer мой 한국 が").split()
    texts = generate_texts([*decomposed, " ", " ", "\uf0b7"], 12)
    texts += generate_texts(["อาหาร", "อร่อย", "มาก", "แต่", "บริการ", "ช้า", "น้ำ"], 90)
    texts += generate_texts([*"abcdef0123"], 200)
    assert_ids_match_tokenizers(source, texts, max_length=128)


def test_word_beyond_the_character_limit_is_reported_as_truncated():
    tokenizer = load_tokenizer(write_text_checkpoint("model", unigram=True))
    texts = ["x" * 100 + " a", "x" * 1000 + "a"]
    token_ids, is_truncated = tokenizer.encode(np.array(texts, object), 8)
    assert is_truncated.tolist() == [False, True]
    assert np.array_equal(
        GraphOps([]).look_up_subwords(tf.constant(texts), tokenizer, 8), token_ids
    )


def test_a_stored_tokenizer_without_a_version_still_splits_long_words():
    stored = asdict(load_tokenizer(write_text_checkpoint("model")))
    del stored["version"]
    assert SubwordTokenizer(**stored).split_words("s" * 101) == ["s" * 100, "s"]


def test_non_english_text_is_detected():
    tokenizer = load_tokenizer(write_text_checkpoint("model"))
    english_texts = [
        "Good room, bad stay",
        "the xylophone quivered",
        "Acme Corp good stay",
        "12 34",
        "",
    ] * 3
    assert not needs_multilingual_model(english_texts, tokenizer)
    for foreign_text in ("Das Zimmer war gut", "好好好", "Хорошая комната"):
        assert needs_multilingual_model([*english_texts, *[foreign_text] * 4], tokenizer)
