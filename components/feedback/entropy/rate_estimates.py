"""Quick estimates of bits and error, without the network. The UE picks frames and steps by them, and plans its bits.

`powers` are those of coefficients in scan order, float32 [..., position].
"""

import numpy as np

from ...core import vectors as v
from ...core.compiled import exact, exact_part, squared_size
from ...core.vectors import WIDTH
from .quantizer import ERROR_PER_BIT

# A coefficient of this power, in steps, is sent half of the time.
_EVEN_CHANCE = 0.9


@exact
def scanned_powers(taps: np.ndarray, order: np.ndarray) -> np.ndarray:
    """[batch, n, coefficient] -> [batch, n, position]. The floor keeps the step of a silent report above zero."""
    powers = np.empty((len(taps), taps.shape[1], len(order)), np.float32)
    for at in np.ndindex(taps.shape[:2]):
        row, scanned = taps[at], powers[at]
        for position in range(len(order)):
            scanned[position] = squared_size(row[np.uint32(order[position])]) + np.float32(1e-12)
    return powers


@exact_part
def estimate(powers: np.ndarray, step: float, each: np.ndarray) -> tuple[float, float]:
    """The bits of one report at a `step`, and the squared error in steps that coding removes.

    `each` gets the bits of each coefficient, which follow from its power and the rarity of large ones so far.
    """
    total, removed, earlier, counts = v.filled(0), 0.0, v.filled(0.5), v.cumsum(v.filled(1))
    for start in range(0, len(powers), WIDTH):
        in_steps = v.load(powers, start, len(powers)) * (1 / (step * step))
        cube = in_steps * in_steps * in_steps
        sent = cube / (cube + _EVEN_CHANCE**3)
        so_far = earlier + v.cumsum(sent)
        bits = sent * (2 + v.log2((1 + in_steps) * (1 + (start + counts) / so_far)))
        v.store(each, start, bits, len(each))
        total, removed, earlier = (
            total + bits,
            removed + v.dot(sent, in_steps - 0.2),
            v.filled(v.entry(so_far, WIDTH - 1)),
        )
    return v.dot(total, 1), removed


@exact
def bits_and_saving(powers: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At `step` [batch, n]: the bits, and the error in steps that coding removes less those bits converted to error."""
    bits, saving, each = np.empty(step.shape, np.float32), np.empty(step.shape), np.empty(0, np.float32)
    for at in np.ndindex(step.shape):
        bits[at], removed = estimate(powers[at], step[at], each)
        saving[at] = removed - ERROR_PER_BIT * bits[at]
    return bits, saving


def step_for_bits(powers: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """The step that fills `bits` [batch, n], by bisection between the largest coefficient and a thousandth of it."""
    step = np.sqrt(powers.max(axis=-1)) / 31
    for halving in range(1, 9):
        factor = np.float32(32 ** (0.5**halving))
        step = np.where(bits_and_saving(powers, step)[0] > bits, step * factor, step / factor)
    return step
