"""The phase and timing of each remembered occasion.

Two occasions share no resource block, so they cannot be compared directly. But a wrong turn puts a ghost of every path
at its aliases, which the filters' priors make unlikely. An occasion's `turns` are its phase, and the slope of that
phase from one edge of the band to the other, both in radians.
"""

import math

import numpy as np

from csiloop.components.core.arrays import phasor

_SLOPE_STEP = 0.5
_DAMPING = 1e-3


def ramps(turns: np.ndarray, ages: np.ndarray | int, positions: np.ndarray) -> np.ndarray:
    """What `turns` [2, age] multiply estimates of these `ages` by, at `positions` from −1/2 to 1/2 of the band."""
    return phasor(turns[0, ages] + turns[1, ages] * positions)


def likeliest_turns(
    misfit: np.ndarray, turns: np.ndarray, ages: np.ndarray, positions: np.ndarray, most_slope: float
) -> np.ndarray:
    """Finds the `turns` [2, age] of age 0, and refines the others. The UE's timing errs by up to `most_slope`.

    With the estimates multiplied by u, their negative log-likelihood is uᴴ·M·u. `misfit` is M, [piece, estimate,
    estimate]. `ages` is [estimate], and `positions` [piece, estimate].
    """
    if not ages.any():
        return turns
    stiffness = 1.5 / (most_slope**2 + 1e-9)
    turns, new = turns.copy(), ages == 0
    slopes = np.linspace(-2 * most_slope, 2 * most_slope, 2 * math.ceil(2 * most_slope / _SLOPE_STEP) + 1)
    tried, of_new = phasor(slopes[:, None] * positions[:, None, new]), misfit[:, new]
    earlier = ramps(turns, ages, positions)[:, ~new, None].conj()
    cross = (tried @ (of_new[..., ~new] @ earlier)).sum(axis=(0, 2))
    own = ((tried @ of_new[..., new]) * tried.conj()).real.sum(axis=(0, 2))
    best = np.argmin(own - 2 * np.abs(cross) + stiffness * slopes**2)
    turns[:, 0] = -np.angle(-cross[best]), slopes[best]
    return _refined(misfit, turns, ages, positions, stiffness)


def _refined(
    misfit: np.ndarray, turns: np.ndarray, ages: np.ndarray, positions: np.ndarray, stiffness: float
) -> np.ndarray:
    """One Gauss-Newton step on all occasions at once. Each slope costs `stiffness` times its square."""
    of_age = (ages[:, None] == np.arange(turns.shape[1])).astype(np.float32)
    # How each estimate's angle depends on each phase and slope: [piece, estimate, 2 · age].
    rates = np.concatenate([x[..., None] * of_age for x in (np.ones_like(positions), positions)], axis=-1)
    turned = ramps(turns, ages, positions)
    terms = turned[..., None] * misfit * turned[:, None].conj()
    prior = np.repeat([0, stiffness], turns.shape[1])
    descent = (terms.sum(axis=-1).imag[:, None] @ rates).sum(axis=(0, 1)) - prior * turns.ravel()
    curvature = (rates.swapaxes(1, 2) @ terms.real @ rates).sum(axis=0)
    step = np.linalg.solve(curvature + np.diag(prior + _DAMPING * curvature.diagonal() + 1e-6), descent)
    return (turns + np.clip(step, -1, 1).reshape(2, -1)).astype(np.float32)
