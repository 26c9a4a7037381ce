"""The channel that the gNB holds, at any time around its last report."""

import math

import numpy as np

from ...core.arrays import power
from . import atoms
from .features import HISTORY
from .model import Model, Track
from .report import basis_of, coast

# Up to this many periods from the last report's time, the forecast's parabola holds.
_REACH = 1.0
_MOST_COASTED = 8
_CUTS = np.exp(2j * np.pi * np.arange(32) / 32)


def channel_at(model: Model, track: Track, offset: float) -> np.ndarray:
    """One user's channel `offset` periods after the time that its last report stood for: [stream, element, pilot]."""
    if (coasted := min(math.ceil(offset - _REACH), _MOST_COASTED)) > 0:
        track = track.copy()
        for _ in range(coasted):
            coast(model, track)
        offset = min(offset - coasted, _REACH)
    size, turns = int(track.size), track.turns[: track.size]
    # The three times of the parabola, which for an earlier time lie further back in the atoms' past.
    back = min(max(math.ceil(-offset - _REACH - 0.5), 0), HISTORY - 2)
    ages = np.minimum(np.arange(back + 1, 1, -1), track.ages[:size, None] - 1)
    earlier = track.past[np.arange(size)[:, None], ages] * (turns[:, None] ** ages)[..., None]
    values, near = np.hstack([earlier, track.gains[:size]])[:, :3], max(offset + back, -_REACH)
    parabola = np.array([near * (near - 1) / 2, 1 - near * near, near * (near + 1) / 2])
    coefficients = parabola @ values
    if offset:
        coefficients *= np.exp(1j * offset * _dopplers(turns, track.gains[:size, 1]))[:, None]
    channel = model.grid.channel(track.atoms[:size], atoms.to_gains(basis_of(model, track), coefficients))
    return channel * np.float32(track.step)


def _dopplers(turns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Radians per period. Reports show them only up to whole turns, so the circle is cut where it is emptiest."""
    crowding = np.sqrt(power(coefficients).sum(axis=1)) @ np.exp(4 * (turns[:, None] * _CUTS.conj()).real)
    middle = -_CUTS[crowding.argmin()]
    return np.angle(middle) + np.angle(turns * middle.conj())
