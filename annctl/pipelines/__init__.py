"""The steps from a config to a run and from a run to predictions, for tables and forecasts."""
