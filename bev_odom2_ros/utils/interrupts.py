"""Numba wraps a KeyboardInterrupt inside a compiled function in a SystemError."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwrap_keyboard_interrupt() -> Iterator[None]:
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from error
        raise
