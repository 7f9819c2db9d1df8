"""The architectures and hyperparameters that `model: auto` selects."""
