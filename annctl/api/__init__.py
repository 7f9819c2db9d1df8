"""The Python API: `annctl.train`, `annctl.load`, `Model` and the scikit-learn estimators."""
