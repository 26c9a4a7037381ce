"""Quick estimates of bits and error, without the network. The UE picks frames and steps by them, and plans its bits.

`powers` are those of coefficients in scan order, [..., position].
"""

import numpy as np

from .quantizer import ERROR_PER_BIT

# A coefficient of this power, in steps, is sent half of the time.
_EVEN_CHANCE = 0.9


def estimated_bits(powers: np.ndarray) -> np.ndarray:
    """What each coefficient will cost, from its power in steps and the rarity of large ones so far."""
    sent = _chance_sent(powers)
    rarity = np.arange(1, powers.shape[-1] + 1, dtype=np.float32) / (np.cumsum(sent, axis=-1) + 0.5)
    return sent * (2 + np.log2((1 + powers) * (1 + rarity)))


def estimated_saving(powers: np.ndarray) -> np.ndarray:
    """The squared error in steps that coding removes, minus its bits converted to error, [...]."""
    return (_chance_sent(powers) * (powers - 0.2) - ERROR_PER_BIT * estimated_bits(powers)).sum(axis=-1, dtype=float)


def step_for_bits(powers: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """The step that fills `bits` [...], by bisection between the largest coefficient and a thousandth of it."""
    step = np.sqrt(powers.max(axis=-1)) / 31
    for halving in range(1, 9):
        too_fine = estimated_bits(powers / (step * step)[..., None]).sum(axis=-1) > bits
        factor = np.float32(32 ** (0.5**halving))
        step = np.where(too_fine, step * factor, step / factor)
    return step


def _chance_sent(powers: np.ndarray) -> np.ndarray:
    cube = powers * powers * powers
    return cube / (cube + _EVEN_CHANCE**3)
