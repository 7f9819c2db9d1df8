"""Decodes SentencePiece's normalization rules from the `precompiled_charsmap` of a tokenizer.json.

The format is the trie's size in bytes (uint32), the trie as a Darts double array of uint32 units,
and the NUL-terminated replacements into which the trie's values point.
"""

from base64 import b64decode

import numpy as np

_LEAF_FLAG, _VALUE_FLAG = 1 << 8, 1 << 31


def decode_charsmap(encoded_charsmap: str, max_key_bytes: int) -> dict[str, str]:
    """Returns the replacement of each key of at most `max_key_bytes` bytes in UTF-8.

    A key that starts with another key is omitted, since `tokenizers` takes the shortest match.
    """
    content = b64decode(encoded_charsmap)
    trie_size = int.from_bytes(content[:4], "little")
    units = np.frombuffer(content, "<u4", trie_size // 4, offset=4).astype(np.int64)
    replacements = content[4 + trie_size :]
    # A node's child for byte b has the index `base ^ b` and the label b. Its value is at `base`.
    indices = np.arange(len(units))
    bases = (indices ^ ((units >> 10) << ((units & (1 << 9)) >> 6))).tolist()
    children: dict[int, list[tuple[int, int]]] = {}
    for index, label in enumerate((units & (_VALUE_FLAG | 0xFF)).tolist()):
        if 0 < label <= 0xFF:
            children.setdefault(index ^ label, []).append((label, index))
    rules, pending = {}, [(b"", 0)]
    while pending:
        key, index = pending.pop()
        if key and units[index] & _LEAF_FLAG:
            start = int(units[bases[index]]) & ~_VALUE_FLAG
            rules[key.decode()] = replacements[start : replacements.index(0, start)].decode()
        elif len(key) < max_key_bytes:
            pending += [(key + bytes([label]), child) for label, child in children[bases[index]]]
    return rules
