"""Initializes a network from the run of `--init-from`."""
