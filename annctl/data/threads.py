"""Thread pools for NumPy, Arrow and LiteRT calls, which release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

THREAD_COUNT = min(4, os.cpu_count() or 1)  # Capped because each thread allocates temporary arrays.
_MIN_PARALLEL_ROW_COUNT = 50_000


def map_in_threads[Item, T](function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Applies `function` to `items` in a thread pool, and returns the results in order."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(function, items))


def map_columns[T](
    function: Callable[[str], T], names: Iterable[str], row_count: int
) -> dict[str, T]:
    """Returns `function(name)` by column name, using threads if `row_count` justifies them."""
    name_list = list(names)
    is_parallel = row_count >= _MIN_PARALLEL_ROW_COUNT
    results = map_in_threads(function, name_list) if is_parallel else map(function, name_list)
    return dict(zip(name_list, results, strict=True))


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Yields `items` while a background thread produces the next one. No item may be None."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item
