"""The UE's free choices: of phase and timing, and with a rank limit of a combiner for each pilot.

None of them changes a precoder. The UE takes those that leave the least to send.
"""

import numpy as np

from ...core.arrays import adjoint, phasor, power
from . import atoms
from .features import HISTORY, LAST_DOUBT
from .model import Model, Track

# The search over all delays uses only this many atoms.
STRONGEST_ATOMS = 16
OVERSAMPLING = 4
# The squared error, in steps, below which nothing is sent.
_WATER = 0.2
COMBINER_ROUNDS = 3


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
        strongest = np.linalg.svd((by_pilot @ adjoint(by_pilot)).sum(axis=0))[0][:, :rank]
        combiner = np.broadcast_to(adjoint(strongest), combiner.shape)
        return combined(), combiner
    sent = _in_step(model, track, upper, combined())
    means, doubt = track.means[:size], np.exp2(track.trends[:size, LAST_DOUBT, None])
    for _ in range(COMBINER_ROUNDS):
        likely = means + (project(model, track, upper, sent) - means) * (doubt / (doubt + _WATER))
        guide = model.grid.channel(track.atoms[:size], atoms.to_gains(upper, likely))
        response = guide.reshape(rank, -1, shape[2]).transpose(2, 0, 1) @ adjoint(by_pilot)
        left, _, right = np.linalg.svd(response, full_matrices=False)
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
    by_pilot = atoms.to_coefficients(upper, matches.reshape(size, -1).astype(complex, "C")).reshape(matches.shape)
    means, trust = track.means[:size], 1 / (_WATER + np.exp2(track.trends[:size, LAST_DOUBT]))
    offsets = np.arange(pilots) - (pilots - 1) / 2

    def likelihood(coefficients: np.ndarray, some: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Up to a constant, and the agreement with the forecast, for `some` atoms' [atom, stream, delay]."""
        agreement = (trust[some, None] * means[some].conj()).ravel() @ coefficients.reshape(-1, coefficients.shape[2])
        return (1 / _WATER - trust[some]) @ power(coefficients).sum(axis=1) + 2 * np.abs(agreement), agreement

    def ramps(delays: np.ndarray) -> np.ndarray:
        return phasor(np.outer(offsets, 2 * np.pi * delays))

    # The transform counts phases from the first pilot, which only turns the agreement. Delays are in turns per pilot.
    strongest = np.argsort(-power(track.past[:size, :HISTORY:3]).sum(axis=(1, 2)), kind="stable")[:STRONGEST_ATOMS]
    spacing = 1 / (OVERSAMPLING * pilots)
    at_all_delays = np.fft.ifft(by_pilot[strongest], OVERSAMPLING * pilots, norm="forward")
    delay = spacing * likelihood(at_all_delays, strongest)[0].argmax()
    for reach in (spacing / 2, spacing / 8):
        (low, middle, high), _ = likelihood(by_pilot @ ramps(delay + reach * np.arange(-1, 2)))
        bend = 2 * middle - low - high
        delay += reach * (min(max((high - low) / (2 * bend), -2), 2) if bend > 0 else np.sign(high - low))
    ramp = ramps(np.array([delay]))
    return channel * (ramp[:, 0] * phasor(-np.angle(likelihood(by_pilot @ ramp)[1])))
