"""WordPiece and SentencePiece unigram tokenization.

export/tf_preprocessing/subwords.py is its TensorFlow port. A test checks that the two agree.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

WORD_START = "▁"
TOKENIZER_VERSION = 2
UNKNOWN_PENALTY = 100_000  # Subtracted from the lowest subword score.
UNKNOWN_CHARACTER = "\ufffd"  # BERT's normalizer removes it, so no WordPiece subword holds it.
# `tokenizers` normalizes a grapheme cluster of up to this size as a whole, and others by character.
MAX_CLUSTER_BYTES, MAX_CLUSTER_CHARACTERS = 5, 3
_IDEOGRAPHS = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
)
_VERSION_1_IDEOGRAPHS = _IDEOGRAPHS + "\U0002b820-\U0002b91f"
_PRIVATE_USE = "\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd"


@dataclass(frozen=True)
class SubwordTokenizer:
    """A serializable tokenizer: SentencePiece unigram if it has `scores`, otherwise WordPiece.

    A subword's id is its index plus 1, and 0 is padding. Long lists are stored as space-separated
    strings, which are much faster to serialize.

    Attributes:
        vocabulary: The subwords. Those that begin a word start with `WORD_START`.
        scores: Log probabilities times 10,000, as integers, so that all runtimes get equal sums.
        character_map: The normalized form of each character that normalization changes.
        start_id: The id that precedes each text.
        end_id: The id that follows each text.
        unknown_id: The id of out-of-vocabulary text.
        max_subword_length: In characters.
        version: Version 1 splits a word after every `max_word_length` characters.
        max_word_length: WordPiece maps a longer word to `unknown_id`.
        compositions: Normalization rules whose keys have several characters.
        cluster_extenders: Characters that extend a grapheme cluster, such as accents.
        control_characters: Characters that are never extended.
    """

    vocabulary: str
    scores: str
    character_map: dict[str, str]
    start_id: int
    end_id: int
    unknown_id: int
    max_subword_length: int
    version: int = 1
    max_word_length: int = 100
    # SentencePiece's rules for grapheme clusters. WordPiece has none.
    compositions: dict[str, str] = field(default_factory=dict)
    cluster_extenders: str = ""
    control_characters: str = ""

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each subword's id."""
        subwords = self.vocabulary.split(" ")
        return dict(zip(subwords, range(1, len(subwords) + 1), strict=True))

    @cached_property
    def scores_by_id(self) -> np.ndarray:
        """Each id's score."""
        scores = np.fromstring(f"0 {self.scores}", np.int32, sep=" ")
        scores[self.unknown_id] = scores.min() - UNKNOWN_PENALTY
        return scores

    @property
    def replacements(self) -> list[tuple[str, str]]:
        """Word-splitting (pattern, replacement) pairs, valid in both `re` and RE2."""
        if self.version == 1:
            split = (f"([^ ]{{{self.max_word_length}}})", r"\1 ")
            return [split] if self.scores else [(f"([{_VERSION_1_IDEOGRAPHS}])", r" \1 "), split]
        if self.scores:
            return []
        return [
            (f"[{_PRIVATE_USE}]", ""),
            (f"([{_IDEOGRAPHS}])", r" \1 "),
            (f"[^ ]{{{self.max_word_length}}}[^ ]+", UNKNOWN_CHARACTER),
        ]

    def get_character_limit(self, width: int) -> int:
        """Returns how many characters of a word are tokenized: enough for `width` subwords."""
        return max(width * self.max_subword_length, self.max_word_length)

    def split_words(self, text: str) -> list[str]:
        """Normalizes `text` and splits it into words."""
        text = self._normalize_text(text)
        for pattern, replacement in self.replacements:
            text = re.sub(pattern, replacement, text)
        return [word for word in text.split(" ") if word]

    def encode(self, texts: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Tokenizes `texts`.

        Returns:
            Right-padded int32 ids of shape (texts, width), and a mask of the truncated texts.
        """
        token_ids, is_truncated = (
            np.zeros((len(texts), width), np.int32),
            np.zeros(len(texts), bool),
        )
        split_word = self._encode_unigram if self.scores else self._encode_wordpiece
        ids_by_word: dict[str, list[int]] = {}
        character_limit = self.get_character_limit(width)
        for row_index, text in enumerate(texts):
            ids = [self.start_id]
            for word in self.split_words(text):
                if word not in ids_by_word:
                    ids_by_word[word] = split_word(WORD_START + word[:character_limit])
                ids += ids_by_word[word]
                if len(word) > character_limit:
                    is_truncated[row_index] = True
                if len(ids) >= width:
                    ids, is_truncated[row_index] = ids[: width - 1], True
                    break
            token_ids[row_index, : len(ids) + 1] = [*ids, self.end_id]
        return token_ids, is_truncated

    @cached_property
    def _translation_table(self) -> dict[int, str]:
        return str.maketrans(self.character_map)

    @cached_property
    def _cluster_pattern(self) -> re.Pattern[str]:
        controls, extenders = map(re.escape, (self.control_characters, self.cluster_extenders))
        return re.compile(f"([^{controls}][{extenders}]+)")

    def _normalize_text(self, text: str) -> str:
        if not self.cluster_extenders or text.isascii():
            return text.translate(self._translation_table)
        parts = self._cluster_pattern.split(text)
        parts[::2] = [part.translate(self._translation_table) for part in parts[::2]]
        parts[1::2] = map(self._normalize_cluster, parts[1::2])
        return "".join(parts)

    def _normalize_cluster(self, cluster: str) -> str:
        """As in `tokenizers`, the rule for a short cluster's prefix replaces the whole cluster."""
        if len(cluster.encode(errors="surrogatepass")) <= MAX_CLUSTER_BYTES:
            if cluster[0] in self.character_map:
                return self.character_map[cluster[0]]
            for length in range(2, MAX_CLUSTER_CHARACTERS + 1):
                if cluster[:length] in self.compositions:
                    return self.compositions[cluster[:length]]
        return cluster.translate(self._translation_table)

    def _find_matches(self, word: str, start: int) -> list[tuple[int, int]]:
        """Returns (end index, id) of each subword that begins at `start`, shortest first."""
        ends = range(start + 1, min(len(word), start + self.max_subword_length) + 1)
        return [(end, token_id) for end in ends if (token_id := self.ids.get(word[start:end]))]

    def _encode_wordpiece(self, word: str) -> list[int]:
        """Tokenizes `word` by greedy longest match."""
        ids, start = [], 0
        while start < len(word):
            if not (matches := self._find_matches(word, start)):
                return [self.unknown_id]
            start, token_id = matches[-1]
            ids.append(token_id)
        return ids

    def _encode_unigram(self, word: str) -> list[int]:
        """Tokenizes `word` by Viterbi search. Consecutive unknown characters get one id."""
        suffix_scores, best_matches = [0] * (len(word) + 1), {}
        for start in reversed(range(len(word))):
            matches = self._find_matches(word, start)
            if word[start] not in self.ids:
                matches.insert(0, (start + 1, self.unknown_id))
            match_scores = [
                self.scores_by_id.item(token_id) + suffix_scores[end] for end, token_id in matches
            ]
            suffix_scores[start] = max(match_scores)
            best_matches[start] = matches[match_scores.index(suffix_scores[start])]
        ids: list[int] = []
        start = 0
        while start < len(word):
            start, token_id = best_matches[start]
            if token_id != self.unknown_id or ids[-1:] != [token_id]:
                ids.append(token_id)
        return ids
