"""Preprocessing of time series windows and their covariates."""
