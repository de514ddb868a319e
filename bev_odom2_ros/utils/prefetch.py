"""Processes the next items of an iterable on a second thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

PREFETCH_DEPTH = 2


def prefetch_items(
    items: Iterable[Item], process_item: Callable[[Item], Result]
) -> Iterator[tuple[Item, Callable[[], Result]]]:
    """Yield each item with a function that returns the result of `process_item`, or raises its exception.

    If iterating over `items` raises an exception, the pending items are yielded first.
    """
    pending: deque[tuple[Item, Callable[[], Result]]] = deque()
    with ThreadPoolExecutor(1) as executor:
        try:
            for item in items:
                pending.append((item, executor.submit(process_item, item).result))
                if len(pending) > PREFETCH_DEPTH:
                    yield pending.popleft()
        except Exception:
            yield from pending
            raise
        yield from pending
