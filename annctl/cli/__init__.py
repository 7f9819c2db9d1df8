"""One module per command, which parses its options, calls a workflow and prints the result."""
