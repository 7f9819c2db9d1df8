"""Text features: token sequences and bags of words."""
