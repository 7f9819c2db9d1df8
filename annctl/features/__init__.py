"""Feature types and their preprocessing, with one module per type."""
