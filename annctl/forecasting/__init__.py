"""Multi-step forecasting of a panel of time series."""
