"""Caching and fine-tuning of pretrained encoders."""
