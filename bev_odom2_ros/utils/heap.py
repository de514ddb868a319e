"""Tuning of glibc's allocator. With another C library these functions do nothing."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
RETAINED_BYTES = 32_000_000


def _call_libc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def trim_heap() -> None:
    """Return freed memory to the operating system."""
    _call_libc("malloc_trim", 0)


def retain_freed_memory() -> None:
    """Keep freed blocks for reuse; otherwise each frame causes page faults, which occasionally take 30 ms."""
    _call_libc("mallopt", _MMAP_THRESHOLD, RETAINED_BYTES)
    _call_libc("mallopt", _TRIM_THRESHOLD, 2 * RETAINED_BYTES)
