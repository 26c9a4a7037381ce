"""A Wiener filter over time and frequency for each beam (docs/assumptions/signals.md).

Its prior is the beam's power at each Doppler shift and delay, which takes one step of sparse Bayesian learning at every
occasion. So a slow user's occasions are averaged, and a fast user's paths are each turned on to the present.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from csiloop.components import Panel
from csiloop.components.core import flops
from csiloop.components.core.arrays import adjoint, phasor, power, rms

from ...signals.csi_rs import comb_blocks
from ...signals.settings import System
from .alignment import likeliest_turns, ramps
from .window import ROUNDS, Lags, Window

# In order of power, the beams from each of these ranks to the next share a filter.
_FILTER_RANKS = (*range(1, 11), 12, 16, 24, 40)
# The shares of a beam's prior that come from all of the user's beams, from their aliases, and from the first guess.
_SHARES = 0.3, 0.004, 0.003
_LEARNING_EXPONENT = 0.75
# Added to the noise, as a share of a beam's power, so that single precision can invert the covariance.
_LOADING = 2e-4
# A beam that seems to hold only noise is given this share of the noise as its power.
_LEAST_SNR = 0.03


class CombHistory(NamedTuple):
    """What a UE keeps of so many `occasions` [user].

    `values` [user, round, stream, beam, resource block] are the last estimates, as they were measured. A stream is one
    polarisation at one UE antenna. `turns` [user, 2, age] are each occasion's phase and timing. `spectra` [user, beam,
    doppler, delay] are the priors, and each sums to 1.
    """

    occasions: np.ndarray
    values: np.ndarray
    turns: np.ndarray
    spectra: np.ndarray


@dataclass(frozen=True)
class CombFilter:
    """The UE's stage that joins the occasions. Its timing errs by up to `jitter_s`."""

    panel: Panel
    lags: Lags
    block_hz: float
    jitter_s: float

    @classmethod
    def of(cls, system: System) -> Self:
        lags = Lags(system.grid.pilots, system.csi_rs.comb_period)
        return cls(system.gnb.panel, lags, 12 * system.carrier.spacing_hz, 1e-9 * system.csi_rs.timing_jitter_ns)

    def __call__(
        self, pilots: np.ndarray, state: CombHistory | None, noise_var: np.ndarray
    ) -> tuple[np.ndarray, CombHistory]:
        """One occasion's estimates [user, rx, port, pilot] -> [user, rx, port, resource block], and the next state.

        The result is the channel at this occasion, with its phase and timing.
        """
        (users, rx, ports, count), period = pilots.shape, self.lags.period
        beams = self._to_beams @ pilots.reshape(users, -1, len(self._to_beams), count)
        state = state or self._first_state(*beams.shape[:3])
        occasion, values, turns = int(state.occasions[0]), state.values.copy(), np.roll(state.turns, 1, axis=-1)
        values[:, occasion // period % ROUNDS, ..., comb_blocks(period, occasion)] = beams

        window, scale = Window(self.lags, occasion), rms(values)
        by_user = zip(values / scale, noise_var / scale.ravel().astype(float) ** 2, turns, state.spectra, strict=True)
        joined, turns, spectra = map(np.stack, zip(*(self._join(window, *user) for user in by_user), strict=True))
        joined = adjoint(self._to_beams) @ (joined * scale[:, 0])
        return joined.reshape(users, rx, ports, -1), CombHistory(state.occasions + 1, values, turns, spectra)

    def comb_flops(self, pilots: np.ndarray) -> float:
        """The real operations of one step with a full history."""
        lags, beams = self.lags, len(self._to_beams)
        size, rows = lags.ages * lags.width // lags.period, len(lags.starts) * pilots.shape[1] * self.panel.ports
        # Between a spectrum and its correlation, which is done once one way and twice the other.
        transform = flops.matmul(2 * lags.ages - 1, len(lags.dopplers) + 2 * lags.width - 1, len(lags.delays))
        for_each_filter = flops.inverse(size) / 2 + 3 * transform + flops.MULTIPLY_ADD * len(lags.starts) * size**2
        filtering = flops.matmul(rows, size, 3 * size + lags.width)
        to_and_from_beams = flops.matmul(pilots[0].size * (1 + lags.period), beams, 1)
        return len(_groups(np.zeros(beams))) * for_each_filter + filtering + to_and_from_beams

    def _join(
        self, window: Window, values: np.ndarray, noise_var: float, turns: np.ndarray, spectra: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One user's channel [stream, beam, resource block], with its new `turns` and `spectra`."""
        lags, blocks = self.lags, self.lags.starts[:, None] + window.blocks
        # The axes are: piece, beam, stream, estimate.
        seen = values[window.rounds, :, :, blocks].transpose(0, 3, 2, 1)
        levels = power(seen).mean(axis=(0, 2, 3))
        signal, groups = np.maximum(levels - noise_var, _LEAST_SNR * noise_var + 1e-9), _groups(levels)
        priors, strengths = self._priors(spectra, signal, groups), [signal[group].mean() for group in groups]
        correlations = lags.correlations(np.array(strengths, np.float32)[:, None, None] * priors)
        precisions = [
            _inverse(correlation[window.pairs], noise_var + _LOADING * strength)
            for correlation, strength in zip(correlations, strengths, strict=True)
        ]

        by_group = [seen[:, group].reshape(len(blocks), -1, len(window)) for group in groups]
        misfit = np.sum([p * (adjoint(y) @ y) for p, y in zip(precisions, by_group, strict=True)], axis=0)
        most_slope = 2 * np.pi * self.jitter_s * self.block_hz * lags.resource_blocks
        turns = likeliest_turns(misfit, turns, window.ages, self._positions[blocks], most_slope)
        back = ramps(turns, window.ages, self._positions[blocks]).conj()[:, None]

        joined, spectra = np.empty((*seen.shape[:3], lags.width), np.complex64), np.empty_like(spectra)
        for group, y, correlation, prior, precision in zip(
            groups, by_group, correlations, priors, precisions, strict=True
        ):
            weights = (y * back).reshape(-1, len(window)) @ precision.T
            joined[:, group] = (weights @ correlation[window.to_present]).reshape(len(y), len(group), -1, lags.width)
            found = lags.spectrum(weights.T @ weights.conj(), window.pairs)
            expected = lags.spectrum(precision, window.pairs)
            learned = prior * (found / found.max() / (expected / expected.max())) ** _LEARNING_EXPONENT
            spectra[group] = learned / learned.sum()

        band = lags.whole_band(joined.transpose(2, 1, 0, 3)) * ramps(turns, 0, self._positions)
        return band * self._first_path_first(signal @ spectra.sum(axis=1), window.blocks[0]), turns, spectra

    def _priors(self, spectra: np.ndarray, signal: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
        """Each group's spectrum, [group, doppler, delay].

        The shares of other spectra let it pick up new paths, and move a path that it has put at an alias.
        """
        pooled = np.tensordot((signal / signal.sum()).astype(np.float32), spectra, 1)
        own = np.stack([spectra[group].mean(axis=0) for group in groups])
        by_alias = pooled.sum(axis=0).reshape(self.lags.period, -1)
        aliases = np.outer(self._first_guess.sum(axis=1), np.tile(by_alias.mean(axis=0), self.lags.period))
        others = pooled, aliases, self._first_guess
        return own + sum(share * (other - own) for share, other in zip(_SHARES, others, strict=True))

    def _first_path_first(self, profile: np.ndarray, sounded_block: int) -> np.ndarray:
        """The ramp [resource block] that moves a channel with this delay `profile` to its likeliest alias.

        Delaying all paths by the comb's alias limit changes only the occasions' phases, which are unknown. The filter
        tends to put the strongest path first. A wrong choice wraps the paths before it round to the latest delays.
        """
        lags, shifts = self.lags, np.arange(self.lags.period) / self.lags.period
        shifted = (lags.delays - lags.delays[0] - shifts[:, None] + 1e-6) % 1 + lags.delays[0]
        # Roots of the powers let the weak paths count too.
        weights = np.sqrt(np.maximum(profile - 0.01 * profile.max(), 0))
        shift = shifts[np.argmax(np.log(self._usual_profile(shifted)) @ weights)]
        return phasor(2 * np.pi * shift * (np.arange(lags.resource_blocks) - sounded_block))

    def _first_state(self, users: int, streams: int, beams: int) -> CombHistory:
        return CombHistory(
            np.zeros(users, np.int64),
            np.zeros((users, ROUNDS, streams, beams, self.lags.resource_blocks), np.complex64),
            np.zeros((users, 2, self.lags.ages), np.float32),
            np.tile(self._first_guess, (users, beams, 1, 1)),
        )

    @cached_property
    def _first_guess(self) -> np.ndarray:
        """A spectrum for any user: slow and early paths are the likeliest, and none is ruled out."""
        guess = np.outer((np.abs(self.lags.dopplers) + 0.02) ** -1.2, self._usual_profile(self.lags.delays))
        return (guess / guess.sum()).astype(np.float32)

    def _usual_profile(self, delays: np.ndarray) -> np.ndarray:
        """The relative power to expect at these `delays`, in cycles per resource block."""
        delays_us = 1e6 * delays / self.block_hz
        return (np.maximum(delays_us, -3 * delays_us) + 0.15) ** -1.5

    @cached_property
    def _to_beams(self) -> np.ndarray:
        return Panel(self.panel.rows, self.panel.columns).beam_matrix()

    @cached_property
    def _positions(self) -> np.ndarray:
        """Each resource block's place in the band, from −1/2 to 1/2."""
        count = self.lags.resource_blocks
        return ((np.arange(count) + 0.5) / count - 0.5).astype(np.float32)


def _groups(levels: np.ndarray) -> list[np.ndarray]:
    """The beams that share each filter, given their powers [beam]."""
    return [group for group in np.split(np.argsort(-levels, kind="stable"), _FILTER_RANKS) if len(group)]


def _inverse(covariance: np.ndarray, noise_var: float) -> np.ndarray:
    """The inverse with this noise on the diagonal. Cholesky's method in single precision is the fastest way to it."""
    factor, _ = lapack.cpotrf(covariance + np.float32(noise_var) * np.eye(len(covariance), dtype=np.float32))
    upper, _ = lapack.cpotri(factor)
    return upper + adjoint(np.triu(upper, 1))
