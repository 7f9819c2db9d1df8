"""Collects concurrent requests into batches, and gives each request its own result or error."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class _PendingRequest[Request, Result]:
    request: Request
    future: asyncio.Future[Result]


class RequestQueue[Request, Result]:
    """Batches the requests that arrive in one iteration of the event loop.

    Args:
        process_batch: Returns one result for each request. If it raises, it is called again with
            each request alone.
        uses_thread: Whether `process_batch` runs in a thread instead of the event loop.
    """

    def __init__(
        self, process_batch: Callable[[list[Request]], Sequence[Result]], uses_thread: bool = False
    ) -> None:
        self._process_batch, self._uses_thread = process_batch, uses_thread
        self._pending: dict[Hashable, list[_PendingRequest[Request, Result]]] = defaultdict(list)

    async def submit(self, request: Request, batch_key: Hashable) -> Result:
        """Returns the result of `request`. Only requests with equal `batch_key` share a batch."""
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._flush_pending)
        pending: _PendingRequest[Request, Result] = _PendingRequest(request, loop.create_future())
        self._pending[batch_key].append(pending)
        return await pending.future

    def _flush_pending(self) -> None:
        while self._pending:
            _, group = self._pending.popitem()
            batch = [pending for pending in group if not pending.future.cancelled()]
            process = partial(self._process_requests, [pending.request for pending in batch])
            resolve = partial(_resolve_futures, [pending.future for pending in batch])
            if self._uses_thread:
                future = asyncio.get_running_loop().run_in_executor(None, process)
                future.add_done_callback(partial(_call_with_result, resolve))
            else:
                resolve(process())

    def _process_requests(self, requests: list[Request]) -> Sequence[Result | Exception]:
        if len(requests) > 1:
            with suppress(Exception):  # One bad request must not fail the others.
                return self._process_batch(requests)
        return list(map(self._process_request, requests))

    def _process_request(self, request: Request) -> Result | Exception:
        try:
            return self._process_batch([request])[0]
        except Exception as error:
            return error


def _resolve_futures[Result](
    futures: list[asyncio.Future[Result]], outcomes: Sequence[Result | Exception]
) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _call_with_result[T](function: Callable[[T], None], future: asyncio.Future[T]) -> None:
    function(future.result())
