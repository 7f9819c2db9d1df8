"""Baseline scripts that do annctl's tasks with other libraries. Each runs in its own process."""
