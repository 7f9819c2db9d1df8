"""Error analysis and training diagnostics for reports."""
