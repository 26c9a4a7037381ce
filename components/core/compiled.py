"""Compiling loops with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit`, cached on disk where that is possible. `cache=True` would crash in a read-only install.

    Numba watches only a function's own file. After changing what it calls in another, delete the `*.nbi` files.
    """

    def decorate(function: Callable) -> Any:
        dispatcher = numba.njit(**options)(function)
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return decorate


# Without `fastmath`, Numba neither reorders sums nor fuses a product with a sum, so IEEE 754 fixes every last bit.
exact = compiled(error_model="numpy", no_cfunc_wrapper=True)
# For what only compiled code calls, and allocates nothing. It then counts no references, and compiles sooner.
exact_part = compiled(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True, _nrt=False, forceinline=True)


@exact_part
def squared_size(x: complex) -> float:
    """|x|² of one number."""
    return x.real * x.real + x.imag * x.imag
