"""The entry point of the worker process that trains the trees."""

from collections.abc import Iterator

from annctl.imports import hide_packages
from annctl.training.boosting.job import BoostingJob, FittedTrees

# LightGBM imports these if it can, which takes as long as a small table's trees.
with hide_packages("sklearn", "pandas"):
    from annctl.training.boosting.fitting import fit_trees


def train_trees(job: BoostingJob) -> Iterator[dict[int, list[FittedTrees]]]:
    """Yields one result: each target's tree variants, by target index."""
    yield fit_trees(job)
