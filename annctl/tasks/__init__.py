"""Prediction tasks: classification, regression, anomaly detection and forecasting."""
