"""The compiled training loop, with its losses, callbacks, checkpoints and device strategies."""
