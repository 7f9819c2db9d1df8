"""Groups near-duplicate images, such as the frames of a burst."""

import numpy as np

_THUMBNAIL_SIZE = 8
_IMAGE_CHUNK_SIZE = 512
_PROJECTION_COUNT = 4
_NEIGHBOR_COUNT = 8
# Limits for near-duplicates: relative to the median distance of random pairs, and in pixel levels.
_MAX_RELATIVE_DISTANCE = 0.1
_MAX_ABSOLUTE_DISTANCE = 10.0


def group_near_duplicates(
    pixels: np.ndarray, hashes: np.ndarray, max_group_size: float
) -> np.ndarray:
    """Returns `hashes`, made equal within each group of near-duplicate images.

    Args:
        pixels: Images of shape (rows, height, width, channels).
        hashes: Row hashes of shape (rows,).
        max_group_size: A larger group is a uniform class rather than a burst, and keeps its hashes.
    """
    order = np.argsort(hashes)  # Makes the result independent of file order.
    starts = range(0, len(pixels), _IMAGE_CHUNK_SIZE)
    thumbnails = np.concatenate(
        [_compute_thumbnails(pixels[start : start + _IMAGE_CHUNK_SIZE]) for start in starts]
    )
    components = _find_components(thumbnails[order])
    _, first_members, sizes = np.unique(components, return_index=True, return_counts=True)
    sorted_hashes = hashes[order]
    group_hashes = sorted_hashes[first_members]
    group_ids = np.empty_like(hashes)
    group_ids[order] = np.where(
        sizes[components] > max_group_size, sorted_hashes, group_hashes[components]
    )
    return group_ids


def _find_components(thumbnails: np.ndarray) -> np.ndarray:
    """Returns each image's connected component in the graph of near-duplicate pairs."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_indices, second_indices = _find_near_duplicate_pairs(thumbnails)
    image_count = len(thumbnails)
    adjacency = coo_array(
        (np.ones(len(first_indices), bool), (first_indices, second_indices)),
        shape=(image_count, image_count),
    )
    _, components = connected_components(adjacency, directed=False)
    return components


def _find_near_duplicate_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """Returns index pairs of shape (2, pairs).

    Near-duplicates are close in every random projection, so comparing the neighbors in a few sorted
    projections approximates comparing all pairs.
    """
    image_count, cell_count = thumbnails.shape
    rng = np.random.default_rng(0)
    median_distance = np.median(
        _compute_distance(thumbnails, thumbnails[rng.permutation(image_count)])
    )
    max_distance = min(_MAX_RELATIVE_DISTANCE * median_distance, _MAX_ABSOLUTE_DISTANCE)
    pairs = [np.zeros((2, 0), int)]
    for direction in rng.normal(size=(_PROJECTION_COUNT, cell_count)):
        order = np.argsort(thumbnails @ direction.astype(np.float32))
        sorted_thumbnails = thumbnails[order]
        for offset in range(1, min(_NEIGHBOR_COUNT + 1, image_count)):
            is_close = (
                _compute_distance(sorted_thumbnails[offset:], sorted_thumbnails[:-offset])
                <= max_distance
            )
            pairs.append(np.stack([order[offset:][is_close], order[:-offset][is_close]]))
    return np.concatenate(pairs, axis=1)


def _compute_thumbnails(pixels: np.ndarray) -> np.ndarray:
    """Average-pools each image to a coarse grid, and returns shape (rows, cells)."""
    sums = pixels
    for axis in (1, 2):
        edges = np.linspace(0, pixels.shape[axis], _THUMBNAIL_SIZE, endpoint=False).astype(int)
        sums = np.add.reduceat(sums, np.unique(edges), axis=axis, dtype=np.float32)
    cells_per_pixel = sums[0].size / pixels[0].size
    return sums.reshape(len(pixels), -1) * cells_per_pixel


def _compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the Chebyshev distance, which detects a small object on a fixed background."""
    return np.abs(first - second).max(axis=1)
