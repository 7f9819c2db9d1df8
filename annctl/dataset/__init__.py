"""Selects the rows and columns of a training table, splits it and fits its preprocessing."""
