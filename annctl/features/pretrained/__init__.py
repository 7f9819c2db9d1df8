"""Features that a pretrained model encodes, and that model's metadata and tokenizer."""
