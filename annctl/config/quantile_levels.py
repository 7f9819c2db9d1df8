"""Quantile levels of a prediction interval. Inference imports this without the schema."""


def get_interval_levels(coverage: float) -> dict[str, float]:
    """Returns the quantile levels of the lower and upper bounds of a central interval."""
    tail = round((1 - coverage) / 2, 12)
    return {"lower": tail, "upper": round(1 - tail, 12)}
