"""Opens the runs of older formats. No other package tests a format version."""
