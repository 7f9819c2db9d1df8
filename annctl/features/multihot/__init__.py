"""Multi-hot features, whose cells list several values."""
