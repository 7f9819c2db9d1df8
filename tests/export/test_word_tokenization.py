"""Token IDs from NumPy and TensorFlow match the rule in an export's I/O specification."""

import re
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annctl.export.chunking import map_in_chunks
from annctl.export.tf_preprocessing.ops import GraphOps
from annctl.features.ops import ArrayOps
from annctl.features.text.feature import TextFeature
from annctl.features.tokenizers.word_index import WordIndex
from annctl.features.tokenizers.words import (
    LATEST_RULES_VERSION,
    WORD_RULES,
    split_small_batch,
    split_words,
)
from annctl.network.backend import tf

# "box" is known only as part of a pair, as happens where max_tokens truncates the vocabulary.
VOCABULARY = ["a", "big", "big box", "!", "a big", "é", "$", "$ 5", "box a", "5"]
_CHARACTERS = map(chr, range(1, 0x20000))
ASSIGNED_CHARACTERS = [
    char for char in _CHARACTERS if unicodedata.category(char) not in ("Cn", "Cs", "Co")
]
fragment_strategy = st.sampled_from(
    ["a", "BIG", "box", "new", "!", "$5", "É", ",", " ", "  ", "\n", "a big box", "_"]
)
texts_strategy = st.lists(
    st.lists(fragment_strategy, max_size=9).map("".join), min_size=1, max_size=4
)


def split_reference_words(text):
    return re.findall(r"[^\W_]+|[$!]", text.lower())


def compute_reference_ids(text, feature):
    vocabulary = feature.vocabulary
    length = feature.max_word_count
    bag = feature.is_bag_of_words
    words = split_reference_words(text)[:length]
    words = [""] * (length - len(words)) + words
    pairs = [f"{first} {second}" for first, second in pairwise([*words, ""])] * bag
    return [
        vocabulary.index(token) + 2 if token in vocabulary else int(bool(token) and not bag)
        for token in words + pairs
    ]


def assert_backends_return(expected, feature, texts):
    np.testing.assert_array_equal(feature.transform(np.array(texts, object), ArrayOps()), expected)
    np.testing.assert_array_equal(feature.transform(tf.constant(texts), GraphOps([])), expected)


@pytest.mark.parametrize("bag", [False, True])
@given(texts=texts_strategy, length=st.integers(1, 6), rules=st.sampled_from(list(WORD_RULES)))
def test_backends_match_the_reference_for_fixed_length_text(bag, texts, length, rules):
    vocabulary = [token for token in VOCABULARY if bag or " " not in token]
    feature = TextFeature("t", "text", vocabulary, length, bag, rules)
    assert_backends_return([compute_reference_ids(text, feature) for text in texts], feature, texts)
    expected_truncated = [len(split_reference_words(text)) > length for text in texts]
    assert feature.find_truncated_rows(np.array(texts, object)).tolist() == expected_truncated


@given(texts=texts_strategy, max_tokens=st.integers(1, 10), informative_count=st.integers(0, 10))
def test_backends_match_the_reference_for_full_text(texts, max_tokens, informative_count):
    feature = TextFeature(
        "t", "text", VOCABULARY, None, True, LATEST_RULES_VERSION, max_tokens, informative_count
    )
    id_lists = []
    for words in map(split_reference_words, texts):
        tokens = {*words, *map(" ".join, pairwise(words))}
        id_lists.append(
            [token_id for token_id, token in enumerate(VOCABULARY, 2) if token in tokens]
        )
    retained_ids = [
        [token_id for token_id in ids if len(ids) <= max_tokens or token_id < informative_count + 2]
        for ids in id_lists
    ]
    assert_backends_return(
        [[0] * (max_tokens - len(ids)) + ids[:max_tokens] for ids in retained_ids], feature, texts
    )
    expected_truncated = [len(ids) > max_tokens for ids in id_lists]
    assert feature.find_truncated_rows(np.array(texts, object)).tolist() == expected_truncated


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Great👍👍🏽 ❤️❤ 🇫🇷🇩🇪 🫶", "great 👍 👍 🏽 ❤ ❤ 🇫🇷 🇩🇪 🫶"),
        ("iPhone很好！¥50", "iphone 很 好 ！ ¥ 50"),
        ("コーヒーが好き", "コ ー ヒ ー が 好 き"),
        ("อาหารไม่ดีเลย", "อา หา ร ไม่ ดี เล ย"),
        ("ບໍ່ດີເລີຍ", "ບໍ່ ດີ ເລີ ຍ"),
        ("ខ្ញុំស្រឡាញ់", "ខ្ញុំ ស្រ ឡា ញ់"),
        ("မြန်မာစကား။", "မြန် မာ စ ကား"),
        ("བཀྲ་ཤིས་བདེ་ལེགས།", "བཀྲ ཤིས བདེ ལེགས"),
        ("यह अच्छा है। ΟΔΌΣ, 좋은 영화", "यह अच्छा है οδόσ 좋은 영화"),
    ],
)
def test_split_words_handles_every_script(text, words):
    assert (
        split_words(np.array([text], object), LATEST_RULES_VERSION)[0].to_pylist() == words.split()
    )


def test_words_after_a_nul_character_are_tokenized():
    feature = TextFeature("t", "text", VOCABULARY, 3, False, LATEST_RULES_VERSION)
    assert_backends_return([[7, 2, 3], [0, 2, 3]], feature, ["É\0a big", "a\0big"])


def test_text_feature_stored_without_rules_keeps_its_tokens():
    stored = {"column": "t", "type": "text", "vocabulary": ["ดีมาก", "👍"], "max_word_count": 3}
    assert_backends_return([[0, 0, 2]], TextFeature(**stored, is_bag_of_words=False), ["ดีมาก 👍"])


def test_backends_split_every_character_identically():
    texts = np.array(
        [f"a{character}{character}b {character}" for character in ASSIGNED_CHARACTERS], object
    )
    words, _ = split_words(texts, LATEST_RULES_VERSION)
    index = WordIndex((word, token_id) for token_id, word in enumerate(set(words.to_pylist()), 2))
    actual = GraphOps([]).look_up_words(tf.constant(texts), LATEST_RULES_VERSION, index, 1)
    np.testing.assert_array_equal(
        actual, ArrayOps().look_up_words(texts, LATEST_RULES_VERSION, index, 1)
    )


@pytest.mark.parametrize("rules", list(WORD_RULES))
def test_single_text_and_batch_splitting_give_equal_words(rules):
    def split_batch(texts):
        words, rows = split_words(np.array(texts, object), rules)
        return np.split(np.array(words), np.cumsum(np.bincount(rows))[:-1])

    # Each character follows a letter, itself, and a sign that stands alone.
    texts = [
        f"a{character}{character}b !{character} {character}" for character in ASSIGNED_CHARACTERS
    ] + ["เก", "İ ΟΔΌΣ it’s ❤️"]
    split_small_batch(
        np.array(texts, object), rules
    )  # Warms the cache; per-text calls would take minutes.
    expected = split_batch(texts)
    for index in [*range(0, len(texts), 41), -2, -1]:
        assert split_small_batch(np.array([texts[index]], object), rules) == [list(expected[index])]


@pytest.mark.parametrize("length", [None, 6])
def test_chunked_batch_matches_row_wise_tokenization(length):
    feature = TextFeature(
        "t",
        "text",
        VOCABULARY,
        length,
        True,
        LATEST_RULES_VERSION,
        max_tokens_per_row=6,
        informative_token_count=3,
    )
    distinct = np.array(["", "a big box a big box ! $5", "É", "box a", "new 好 5"], object)
    order = np.random.default_rng(0).integers(len(distinct), size=20_001)
    expected = np.concatenate(
        [feature.transform(distinct[index, None], ArrayOps()) for index in range(5)]
    )
    np.testing.assert_array_equal(feature.transform(distinct[order], ArrayOps()), expected[order])
    np.testing.assert_array_equal(feature.find_truncated_rows(distinct[order]), order == 1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def tokenize_in_graph(texts):
        return map_in_chunks(lambda chunk: feature.transform(chunk, ops), texts, 300)

    ops = GraphOps([])
    for rows in (order, order[:300], order[:0]):
        np.testing.assert_array_equal(
            tokenize_in_graph(tf.constant(distinct[rows], tf.string)), expected[rows]
        )


@pytest.mark.parametrize("lengths", [(4, 6), (6, 4)])
def test_chunking_rejects_columns_of_different_lengths(lengths):
    @tf.function(input_signature=[tf.TensorSpec([None])] * 2, autograph=False)
    def stack_columns(*columns):
        return map_in_chunks(lambda chunk: tf.stack(chunk, axis=1), columns, 2)

    with pytest.raises(tf.errors.InvalidArgumentError):
        stack_columns(*map(tf.zeros, lengths))
