"""Word and subword tokenizers."""
