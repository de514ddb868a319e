"""Just-in-time compilation with Numba. Import Numba only through this module."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

from bev_odom2_ros.utils.arrays import Array


@contextmanager
def _hide_module(name: str) -> Iterator[None]:
    """Make `import name` raise an ImportError inside the block."""
    module = sys.modules.get(name)
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        if module is not None:
            sys.modules[name] = module


# Numba imports `coverage` if it is installed, and fails on versions before 7.6.1, which Ubuntu ships.
with _hide_module("coverage"):
    import numba
    from numba.core import cgutils

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# Every "fastmath" flag except the assumption that NaN and infinity never occur.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
STACK_BUFFER_LENGTH = 512


@cache
def _warn_once_about_cache() -> None:
    logging.getLogger(__name__).warning(
        "no directory for Numba's cache is writable, so every start recompiles: set NUMBA_CACHE_DIR"
    )


def _compile_with_options(function: FunctionT, **options: bool) -> FunctionT:
    dispatcher = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", **options)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn_once_about_cache()
    return cast(FunctionT, dispatcher)


def compile_function(function: FunctionT) -> FunctionT:
    """Compile on first use, cache the result on disk if possible, and run without the GIL."""
    return _compile_with_options(function)


def compile_kernel(function: FunctionT) -> FunctionT:
    """Like `compile_function`, for inner loops that allocate no arrays: inlined, and without reference counting."""
    return _compile_with_options(function, _nrt=False, forceinline=True)


def _define_stack_allocation(_typing_context: Any, dtype: Any) -> Any:
    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=STACK_BUFFER_LENGTH)

    return numba.types.CPointer(dtype.dtype)(dtype), generate_code


# Returns a pointer to STACK_BUFFER_LENGTH values on the calling kernel's stack, which supports only indexing.
# LLVM knows that it aliases no array, which lets it vectorise short loops.
allocate_stack_buffer: Callable[[Any], Array] = numba.extending.intrinsic(_define_stack_allocation)
