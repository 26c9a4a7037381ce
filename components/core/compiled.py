"""Compiling loops with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit`, cached on disk where that is possible. `cache=True` would crash in a read-only install."""

    def decorate(function: Callable) -> Any:
        dispatcher = numba.njit(**options)(function)
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return decorate
