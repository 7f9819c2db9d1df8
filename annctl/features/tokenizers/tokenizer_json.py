"""Converts a model's tokenizer.json to a `SubwordTokenizer`."""

import string
import unicodedata
from functools import cache
from itertools import chain
from typing import Any

from annctl.errors import UserError
from annctl.features.model_files import read_model_json
from annctl.features.tokenizers.charsmap import decode_charsmap
from annctl.features.tokenizers.subwords import (
    MAX_CLUSTER_BYTES,
    TOKENIZER_VERSION,
    UNKNOWN_CHARACTER,
    WORD_START,
    SubwordTokenizer,
)

_TOKENIZER_FILE = "tokenizer.json"
_SCORE_SCALE = 10_000
# The planes of Unicode that hold more than ideographs.
_CODE_POINTS = (range(0xD800), range(0xF900, 0x20000), range(0xE0000, 0xE01F0))
_MAX_REGEX_REPEAT = 1000  # RE2's limit


def load_tokenizer(source: str) -> SubwordTokenizer:
    """Loads the tokenizer of the model `source`."""
    tokenizer_json = read_model_json(source, _TOKENIZER_FILE)
    try:
        return _parse_tokenizer(tokenizer_json)
    except (LookupError, TypeError, ValueError) as error:
        problem = f"the tokenizer of '{source}' is neither BERT's nor XLM-RoBERTa's."
        raise UserError(problem, "Use 'auto', or another model.") from error


def _parse_tokenizer(tokenizer_json: dict[str, Any]) -> SubwordTokenizer:
    model, added_tokens = tokenizer_json["model"], tokenizer_json["added_tokens"]
    if not all(token["special"] for token in added_tokens):
        raise ValueError("words are added to the vocabulary")
    special_ids = {token["content"]: token["id"] + 1 for token in added_tokens}
    if "unk_id" in model:
        subwords = [subword for subword, _ in model["vocab"]]
        scores = " ".join(str(round(score * _SCORE_SCALE)) for _, score in model["vocab"])
        rules = _read_sentencepiece_rules(tokenizer_json["normalizer"])
        special_tokens = ("<s>", "</s>", "<unk>")
    else:
        subwords, scores = _read_wordpiece_vocabulary(model), ""
        rules = {
            "character_map": _read_bert_character_map(tokenizer_json["normalizer"]),
            "max_word_length": min(model["max_input_chars_per_word"], _MAX_REGEX_REPEAT),
        }
        special_tokens = ("[CLS]", "[SEP]", "[UNK]")
    for token_id in special_ids.values():
        subwords[token_id - 1] = ""  # A special token's literal text is tokenized as plain text.
    subwords = ["" if " " in subword else subword for subword in subwords]
    start_id, end_id, unknown_id = (special_ids[special_token] for special_token in special_tokens)
    max_subword_length = max(map(len, subwords))
    return SubwordTokenizer(
        " ".join(subwords),
        scores,
        character_map=rules.pop("character_map"),
        start_id=start_id,
        end_id=end_id,
        unknown_id=unknown_id,
        max_subword_length=max_subword_length,
        version=TOKENIZER_VERSION,
        **rules,
    )


def _read_wordpiece_vocabulary(model: dict[str, Any]) -> list[str]:
    """Returns the subwords by id, marking word starts instead of WordPiece's continuations."""
    prefix, ids = model["continuing_subword_prefix"], model["vocab"]
    if not prefix or "merges" in model:
        raise ValueError("this is not WordPiece")
    subwords = [""] * (max(ids.values()) + 1)
    for subword, index in ids.items():
        is_continuation = subword.startswith(prefix)
        subwords[index] = subword.removeprefix(prefix) if is_continuation else WORD_START + subword
    return subwords


def _read_bert_character_map(normalizer: dict[str, Any]) -> dict[str, str]:
    if normalizer["type"] != "BertNormalizer" or not normalizer["handle_chinese_chars"]:
        raise ValueError("this is not BERT's normalizer")
    lowercase, strip_accents = normalizer["lowercase"], normalizer["strip_accents"]
    return _build_bert_character_map(
        lowercase, lowercase if strip_accents is None else strip_accents
    )


@cache
def _build_bert_character_map(lowercase: bool, strip_accents: bool) -> dict[str, str]:
    characters = map(chr, chain(*_CODE_POINTS))
    assigned = (character for character in characters if unicodedata.category(character) != "Cn")
    character_map = {
        character: text
        for character in assigned
        if (text := _normalize_bert_character(character, lowercase, strip_accents)) != character
    }
    return character_map | {WORD_START: UNKNOWN_CHARACTER}


def _normalize_bert_character(character: str, lowercase: bool, strip_accents: bool) -> str:
    category = unicodedata.category(character)
    if character in "\t\n\r" or category[0] == "Z":
        return " "
    if category[0] == "C" or character == "\ufffd":
        return ""
    text = character
    if strip_accents:
        parts = unicodedata.normalize("NFD", text)
        text = "".join(part for part in parts if unicodedata.category(part) != "Mn")
    if lowercase:
        text = text.lower()
    return "".join(f" {part} " if _is_punctuation(part) else part for part in text)


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character)[0] == "P"


def _read_sentencepiece_rules(normalizer: dict[str, Any]) -> dict[str, Any]:
    """Returns the normalization fields of `SubwordTokenizer`."""
    steps = {step["type"]: step for step in normalizer.get("normalizers", [normalizer])}
    if steps.keys() - {"Replace", "Strip"} != {"Precompiled"}:
        raise ValueError("this is not SentencePiece's normalizer")
    rules = decode_charsmap(steps["Precompiled"]["precompiled_charsmap"], MAX_CLUSTER_BYTES)
    separators = dict.fromkeys(_find_characters(r"\p{White_Space}") + WORD_START, " ")
    del separators[" "]
    return {
        "character_map": separators | {key: text for key, text in rules.items() if len(key) == 1},
        "compositions": {key: text for key, text in rules.items() if len(key) > 1},
        "cluster_extenders": _find_characters(r"[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}]"),
        "control_characters": _find_characters(r"[\r\n\p{GCB=Control}]"),
    }


@cache
def _find_characters(character_class: str) -> str:
    """Every character that matches. Python's `re` has no Unicode properties."""
    import regex

    return "".join(regex.findall(character_class, "".join(map(chr, chain(*_CODE_POINTS)))))
