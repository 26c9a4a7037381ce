"""How the link's inner loops are compiled, and the one matrix inversion that they share.

The link works on very many very small matrices, for which a NumPy call costs more than the arithmetic. Kernels use
plain loops, since array expressions take Numba far longer to compile. They release the GIL.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import register_jitable

from csiloop.components.core import vectors
from csiloop.components.core.compiled import compiled, squared_size

# Sums may be reordered, but NaN keeps its meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}, "error_model": "numpy"}
_SOURCES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(vectors.__file__)]
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))

# A function that is compiled into the kernels that call it. It cannot allocate, and so need not count references to
# arrays, which would take longer than its arithmetic.
subroutine = register_jitable(forceinline=True, _nrt=False, **_OPTIONS)


def kernel(function: Callable) -> Any:
    """Compiles a function that Python calls."""
    # Numba files its cache under this name, and would not notice a change to a subroutine in another file.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}"
    return compiled(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


@subroutine
def invert_row(factor: np.ndarray, row: int, loading: float) -> None:
    """One step towards the lower triangular T for which TᴴT = (A + loading·I)⁻¹, the inverse of a Cholesky factor.

    The rows of `factor` before `row` hold T's. This `row` holds A's up to the diagonal, and is replaced by T's. A is
    positive semi-definite.
    """
    rest = factor[row, row].real
    for step in range(row):
        # An unsigned index spares Numba the check for a negative one, which would stop it from vectorising.
        last, entry = np.uintp(row - 1 - step), 0j
        for j in range(row - step):
            entry += factor[np.uintp(row), j] * factor[last, j].conjugate()
        factor[row, last] = entry
        rest -= squared_size(entry)
    scale = 1 / np.sqrt(max(rest, 0.0) + loading)
    for k in range(row):
        weight = factor[row, k] * -scale
        factor[row, k] = 0
        for j in range(k + 1):
            factor[np.uintp(row), j] += weight * factor[k, j]
    factor[row, row] = scale


@subroutine
def inverse_diagonal(factor: np.ndarray, size: int, index: int) -> float:
    """One entry on the diagonal of TᴴT, for the first `size` rows of `invert_row`'s T."""
    entry = 0.0
    for row in range(index, size):
        entry += squared_size(factor[row, index])
    return entry
