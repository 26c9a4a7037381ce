"""The UE's free choices: of phase and timing, and with a rank limit of a combiner for each pilot.

None of them changes a precoder. The UE takes those that leave the least to send.
"""

import numpy as np

from ...core.arrays import adjoint, phasor, power
from . import atoms
from .features import LAST_DOUBT
from .model import Model, Track

# The search over all delays uses only the first atoms.
FIRST_ATOMS = 16
OVERSAMPLING = 4
# The squared error, in steps, below which nothing is sent.
WATER = 0.2
COMBINER_ROUNDS = 2


def aligned(
    model: Model, track: Track, upper: np.ndarray, channel: np.ndarray, combiner: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`channel` [rx, port, pilot] as it is to be sent, [stream, element, pilot], and the combiner that gives it.

    `combiner` is the last report's, [pilot, row, rx]. It has no rows if every UE antenna is sent as it is.
    """
    shape, rank, size = (model.streams, -1, channel.shape[2]), combiner.shape[1], int(track.size)
    if not rank:
        return (_in_step(model, track, upper, channel.reshape(shape)) if size else channel.reshape(shape)), combiner

    by_pilot = np.ascontiguousarray(channel.transpose(2, 0, 1))

    def combined() -> np.ndarray:
        return np.ascontiguousarray((combiner @ by_pilot).transpose(1, 2, 0)).reshape(shape)

    if not size:
        strongest = np.linalg.svd(channel.reshape(len(channel), -1), full_matrices=False)[0][:, :rank]
        combiner = np.broadcast_to(adjoint(strongest), combiner.shape)
        return combined(), combiner
    sent = _in_step(model, track, upper, combined())
    means, doubt = track.means[:size], np.exp2(track.trends[:size, LAST_DOUBT, None])
    for _ in range(COMBINER_ROUNDS):
        likely = means + (project(model, track, upper, sent) - means) * (doubt / (doubt + WATER))
        guide = model.grid.channel(track.atoms[:size], atoms.to_gains(upper, likely))
        left, _, right = np.linalg.svd(guide.reshape(rank, -1, shape[2]).transpose(2, 0, 1) @ adjoint(by_pilot), False)
        combiner = left @ right
        sent = combined()
    return sent, combiner


def project(model: Model, track: Track, upper: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """The coefficients of `channel` [stream, element, pilot], [atom, stream]."""
    matches = model.grid.matches(track.atoms[: track.size], channel).sum(axis=2)
    return atoms.to_coefficients(upper, np.ascontiguousarray(matches, complex))


def _in_step(model: Model, track: Track, upper: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """`channel` [stream, element, pilot] with the phase and timing under which the forecast finds it likeliest."""
    size, pilots = int(track.size), channel.shape[2]
    matches = model.grid.matches(track.atoms[:size], channel)
    means, trust = track.means[:size], 1 / (WATER + np.exp2(track.trends[:size, LAST_DOUBT, None]))
    offsets = np.arange(pilots) - (pilots - 1) / 2

    def likelihood(delays: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to a constant, and the best phase, for delays in turns per pilot."""
        moved = matches[:count].reshape(-1, pilots) @ phasor(2 * np.pi * np.outer(offsets, delays))
        z = atoms.to_coefficients(upper, moved.reshape(count, -1).astype(complex)).reshape(count, -1, len(delays))
        agreement = (trust * means.conj())[:count].ravel() @ z.reshape(-1, len(delays))
        return (1 / WATER - trust[:count, 0]) @ power(z).sum(axis=1) + 2 * np.abs(agreement), agreement

    spacing = 1 / (OVERSAMPLING * pilots)
    delay = spacing * likelihood(spacing * np.arange(OVERSAMPLING * pilots), min(size, FIRST_ATOMS))[0].argmax()
    for reach in (spacing / 2, spacing / 8):
        (low, middle, high), _ = likelihood(delay + reach * np.arange(-1, 2), size)
        bend = 2 * middle - low - high
        delay += reach * (np.clip((high - low) / (2 * bend), -2, 2) if bend > 0 else np.sign(high - low))
    phase = np.angle(likelihood(np.array([delay]), size)[1][0])
    return channel * phasor(2 * np.pi * delay * offsets - phase)
