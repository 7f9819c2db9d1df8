"""The steps of each command, in order. The CLI and the Python API both call them."""
