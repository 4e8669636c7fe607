"""How the sequential kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import numba

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def compiled(
    function: Callable[Arguments, Returned], fastmath: bool | set[str] = False
) -> Callable[Arguments, Returned]:
    """The function in machine code, which is kept on disk if there is anywhere to write it."""
    jit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=fastmath)
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # numba found no folder that it may write to
        return jit()(function)
