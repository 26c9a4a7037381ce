"""NR's LDPC codes: an encoder of the whole codeword, and Sionna's flooding sum-product decoder with early stopping.

Messages are likelihood ratios P(0)/P(1), so an iteration takes no logarithm, and each step runs over one lifted
edge's contiguous bits.
"""

from typing import NamedTuple

import numba
import numpy as np

from csiloop.components.core.compiled import compiled

ITERATIONS = 20
_ONE = np.float32(1)
# The largest float32 below 1 bounds a check's message at 16.6 nats, as in Sionna.
_SURE = np.float32(1 - 2**-23)


class Graph(NamedTuple):
    """A base graph: check row r has edges `starts[r]:starts[r + 1]`, each with a column and a cyclic shift."""

    starts: np.ndarray
    columns: np.ndarray
    shifts: np.ndarray


def encode(payload: np.ndarray, graph: Graph) -> np.ndarray:
    """Bits [block, column, lifting] -> the same, followed by every column of parity."""
    (blocks, known, lifting), rows = payload.shape, len(graph.starts) - 1
    # Storing each column twice in a row turns a cyclic shift into a slice.
    bits = np.zeros((known + rows, blocks, 2 * lifting), bool)
    bits[:known] = np.tile(payload.swapaxes(0, 1), 2)

    def check(first_row: int, last_row: int) -> np.ndarray:
        edges = range(graph.starts[first_row], graph.starts[last_row + 1])
        return np.logical_xor.reduce([bits[graph.columns[e], :, graph.shifts[e] :][:, :lifting] for e in edges])

    # In the sum of the first four checks all parity cancels but one shift of the first column.
    core = slice(graph.starts[4])
    shift = np.bitwise_xor.reduce(graph.shifts[core][graph.columns[core] == known])
    bits[known] = np.tile(np.roll(check(0, 3), shift, axis=-1), 2)
    # Every other check then has one unknown column, which is not shifted.
    for row in (0, 1, 2, *range(4, rows)):
        bits[known + row + (row < 3)] = np.tile(check(row, row), 2)
    return bits[..., :lifting].swapaxes(0, 1)


@compiled(fastmath=True, error_model="numpy")
def decodes(ratios: np.ndarray, sent: np.ndarray, graph: Graph) -> bool:
    """Whether channel `ratios` [column, lifting] lead to the bits `sent` [bit] within `ITERATIONS`.

    Decoding stops as soon as they match, as it would on a passed CRC.
    """
    width, lifting = ratios.shape
    messages = np.ones((len(graph.columns), lifting), np.float32)
    beliefs = np.empty((width, 2 * lifting), np.float32)
    products = np.ones((width, 2 * lifting), np.float64)
    scratch = np.empty((2, np.diff(graph.starts).max() + 1, lifting), np.float32)
    for iteration in range(ITERATIONS + 1):
        wrong = 0
        for column in range(width):
            _update_bits(ratios[column], products[column], beliefs[column])
            known, belief = sent[column * lifting : (column + 1) * lifting], beliefs[column]
            for i in range(len(known)):
                wrong += (belief[i] <= _ONE) != known[i]
        if not wrong:
            return True
        if iteration < ITERATIONS:
            for row in range(len(graph.starts) - 1):
                edges = slice(graph.starts[row], graph.starts[row + 1])
                _update_checks(graph.columns[edges], graph.shifts[edges], messages[edges], beliefs, products, scratch)
    return False


@numba.njit(inline="always")
def _update_bits(ratio: np.ndarray, product: np.ndarray, belief: np.ndarray) -> None:
    wrapped, repeat = product[len(ratio) :], belief[len(ratio) :]
    for i in range(len(ratio)):
        belief[i] = min(max(ratio[i] * product[i] * wrapped[i], 1e-16), 1e16)
    for i in range(len(ratio)):
        repeat[i] = belief[i]
    product[:] = 1


@numba.njit(inline="always")
def _update_checks(
    columns: np.ndarray,
    shifts: np.ndarray,
    messages: np.ndarray,
    beliefs: np.ndarray,
    products: np.ndarray,
    scratch: np.ndarray,
) -> None:
    lifting = messages.shape[1]
    tanhs, leading = scratch[0], scratch[1]
    leading[0] = 1
    for edge in range(len(columns)):
        belief, message = beliefs[columns[edge], shifts[edge] :], messages[edge]
        tanh, before, after = tanhs[edge], leading[edge], leading[edge + 1]
        for i in range(lifting):
            tanh[i] = (belief[i] - message[i]) / (belief[i] + message[i])
            after[i] = before[i] * tanh[i]
    trailing = tanhs[-1]
    trailing[:] = _SURE
    for edge in range(len(columns) - 1, -1, -1):
        product, message = products[columns[edge], shifts[edge] :], messages[edge]
        tanh, before = tanhs[edge], leading[edge]
        for i in range(lifting):
            others = min(max(before[i] * trailing[i], -_SURE), _SURE)
            message[i] = (_ONE + others) / (_ONE - others)
            trailing[i] *= tanh[i]
        for i in range(lifting):
            product[i] *= message[i]
