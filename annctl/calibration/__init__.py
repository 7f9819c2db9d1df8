"""Post-processing fitted on validation rows: temperatures, thresholds and prediction intervals."""
