"""The on-disk format of a training run."""
