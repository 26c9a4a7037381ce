"""How a gNB forms one user's CSI-RS ports from its SRS, for Release 17's port selection (docs/methods/codebooks.md).

Directions and delays carry over from the uplink, and phases do not. So the gNB keeps only the power of each
(beam, delay) pair, rebuilds the strongest pairs for the downlink, and sends the eigenvectors of their covariance.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.fft

from csiloop.components import Panel, PilotGrid
from csiloop.components.core.arrays import adjoint, delay_phasors, pad, phasor, power, rms

from ..signals.beams import Beams
from ..signals.settings import System
from .messages import BeamformedEstimates, Sounder

_OVERSAMPLING = 2
# Past this many SRS occasions, the average forgets the old ones.
_OCCASIONS = 8
_SHARPENING_STEPS = 10
_PAIRS = 128
# Paths are sought this many taps before the earliest timing, and up to a twelfth of a symbol after the latest.
_GUARD_TAPS, _LATEST_TURNS = 3, 1 / 12
# A port whose eigenvalue is a smaller share of the first than this holds only rounding errors, and is sent weaker.
_LEAST_SHARE = 1e-5
# A port's power over the band is measured on subcarriers this far apart.
_BAND_STEP = 6


class UplinkProfile(NamedTuple):
    """The mean `powers` [user, column beam, row beam, delay] of so many SRS `occasions` [user]."""

    powers: np.ndarray
    occasions: np.ndarray


@dataclass(frozen=True)
class Beamforming:
    """The gNB's stage that sends a CSI-RS of `ports` ports on the pilots of `grid`, whose uplink is the SRS.

    The UE reports each port at 1 or 2 `delays`. The uplink is early or late by up to `timing_turns` of a symbol.
    `carrier_ratio` is the downlink's frequency over the uplink's. `row_cycles` is the uplink's phase from row to row,
    for a path from where the sub-arrays point.
    """

    panel: Panel
    grid: PilotGrid
    ports: int
    delays: int
    timing_turns: float
    carrier_ratio: float
    row_cycles: float

    @classmethod
    def of(cls, system: System, ports: int, delays: int = 1) -> Self:
        gnb, ratio = system.gnb, system.carrier.downlink_ghz / system.carrier.uplink_ghz
        row_spacing = gnb.spacing_wavelengths[1] * gnb.subarray_rows / ratio
        row_cycles = -row_spacing * math.cos(math.radians(gnb.electrical_tilt_deg or 90))
        timing_turns = 1e-9 * system.channel.timing_offset_ns * system.carrier.spacing_hz
        return cls(gnb.panel, system.beamformed(ports).grid, ports, delays, timing_turns, ratio, row_cycles)

    def __call__(self, sounding: Sounder, state: UplinkProfile | None) -> tuple[BeamformedEstimates, UplinkProfile]:
        """What the UE measures on the ports, and the next state."""
        assert sounding.uplink is not None
        beams, state = self.choose(sounding.uplink, sounding.uplink_noise_var, state)
        pilots = sounding.beamformed_pilots(beams)
        return BeamformedEstimates(pilots, sounding.noise_var, sounding.uplink_noise_var, beams), state

    def choose(
        self, uplink: np.ndarray, noise_var: np.ndarray, state: UplinkProfile | None = None
    ) -> tuple[Beams, UplinkProfile]:
        """The ports for the estimates `uplink` [user, 1 or rx, port, srs tone] and those before, and the next state."""
        powers, occasions = np.stack([self._powers(user) for user in uplink]), np.ones(len(uplink), np.float32)
        if state is not None:
            occasions = np.minimum(state.occasions + 1, _OCCASIONS)
            powers = state.powers + (powers - state.powers) / occasions[:, None, None, None]
        scale = rms(powers)
        by_user = map(self._ports, powers / scale, noise_var / scale.ravel())
        return Beams(*map(np.stack, zip(*by_user, strict=True))), UplinkProfile(powers, occasions)

    def _powers(self, uplink: np.ndarray) -> np.ndarray:
        """One user's mean over UE antennas and polarisations, [column beam, row beam, delay]."""
        columns, rows, _ = self._responses
        by_delay = scipy.fft.ifft(uplink, self._fft_size, norm="forward").take(self._taps, axis=-1)
        by_row = rows.conj() @ by_delay.reshape(-1, self.panel.columns, self.panel.rows, len(self._taps))
        by_column = columns.conj() @ by_row.reshape(len(by_row), self.panel.columns, -1)
        return power(by_column).mean(axis=0).reshape(len(columns), len(rows), -1) / uplink.shape[-1]

    def _ports(self, powers: np.ndarray, noise_var: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One user's fields of `Beams`."""
        sharp = self._sharpened(powers, noise_var)
        sharp = (sharp if self.delays == 1 else self._on_every_other_tap(sharp)).ravel()
        strong = np.flatnonzero(sharp >= np.sort(sharp)[-_PAIRS:][0])
        strongest = strong[np.argsort(-sharp[strong], kind="stable")[:_PAIRS]]
        column, row, delay = np.unravel_index(strongest, powers.shape)
        column_cycles, row_cycles, turns = self._axes
        across = _steering(self.carrier_ratio * column_cycles[column], self.panel.columns)
        down = _steering(self.carrier_ratio * row_cycles[row], self.panel.rows)
        weights = (across[:, :, None] * down[:, None]).reshape(len(strongest), -1).conj()

        # The downlink fades apart from the uplink, so each pair's power counts only by its root.
        return weights, turns[delay], self._mix(weights, turns[delay], np.sqrt(sharp[strongest]) + np.float32(1e-18))

    def _mix(self, weights: np.ndarray, turns: np.ndarray, powers: np.ndarray) -> np.ndarray:
        """The strongest eigenvectors of the pairs' covariance, orthonormal at the pilots: [pair, port / 2]."""
        amplitudes, count = np.sqrt(powers)[:, None], self.ports // 2
        in_space = (amplitudes * weights).conj() @ (amplitudes * weights).T

        def overlaps(subcarriers: np.ndarray) -> np.ndarray:
            advances = delay_phasors(-turns, subcarriers)
            return in_space * (advances.conj() @ advances.T) / len(subcarriers)

        strengths, modes = (x[..., ::-1][..., :count] for x in np.linalg.eigh(overlaps(np.array(self.grid.downlink))))
        # A port that is nearly silent at the pilots would amplify the UE's noise elsewhere, so it is faded out.
        in_band = (modes.conj() * (overlaps(np.arange(0, self.grid.subcarriers, _BAND_STEP)) @ modes)).real.sum(axis=0)
        divisors = np.max([strengths, in_band / 2], axis=0).clip(_LEAST_SHARE * strengths[0])
        return pad(amplitudes * modes * (np.sqrt(strengths.clip(0)) / divisors), count)

    def _sharpened(self, powers: np.ndarray, noise_var: float) -> np.ndarray:
        """The powers without the noise, and without each path's main and side lobes (Richardson–Lucy deconvolution)."""
        sharp = powers / self._total_leakage
        for _ in range(_SHARPENING_STEPS):
            explained = self._blurred(sharp) + np.float32(noise_var + 1e-9)
            sharp *= self._blurred(powers / explained) / self._total_leakage
        return sharp

    def _on_every_other_tap(self, powers: np.ndarray) -> np.ndarray:
        """What a pair gathers with the next tap too, on a comb of delays, so that no two ports report one path."""
        gathered, period = powers @ self._leakage[2], 2 * _OVERSAMPLING
        gathered[..., :-_OVERSAMPLING] += gathered[..., _OVERSAMPLING:]
        first = np.argmax([np.square(gathered[..., start::period]).sum() for start in range(period)])
        return gathered * (np.arange(gathered.shape[-1]) % period == first)

    def _blurred(self, powers: np.ndarray) -> np.ndarray:
        columns, rows, delays = self._leakage
        in_beams = columns @ (rows @ powers).reshape(len(columns), -1)
        return (in_beams.reshape(-1, len(delays)) @ delays).reshape(powers.shape)

    @cached_property
    def _fft_size(self) -> int:
        return _OVERSAMPLING * math.ceil(self.grid.subcarriers / self._srs_step)

    @property
    def _srs_step(self) -> int:
        tones = self.grid.uplink
        return tones[1] - tones[0] if len(tones) > 1 else self.grid.subcarriers

    @cached_property
    def _taps(self) -> np.ndarray:
        """The delays that are searched, as indices into the SRS's FFT."""
        per_symbol = self._fft_size * self._srs_step
        early = min(math.ceil(self.timing_turns * per_symbol) + _OVERSAMPLING * _GUARD_TAPS, self._fft_size // 4)
        return np.arange(-early, math.ceil(_LATEST_TURNS * per_symbol) + early)[: self._fft_size]

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The uplink's cycles from column to column and from row to row for each beam, and each delay in symbols.

        Widely spaced rows have grating lobes. The one nearest to the sub-arrays' own beam is taken to be the path.
        """
        across, down = (
            np.fft.fftfreq(_OVERSAMPLING * n if n > 1 else 1) for n in (self.panel.columns, self.panel.rows)
        )
        return across, down + self.row_cycles, self._taps / (self._fft_size * self._srs_step)

    @cached_property
    def _responses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A path's uplink at unit norm: [column beam, column], [row beam, row] and [delay, srs tone]."""
        across, down, turns = self._axes
        tones = np.array(self.grid.uplink)
        by_tone = delay_phasors(turns, tones) / len(tones) ** 0.5
        return _steering(across, self.panel.columns), _steering(down, self.panel.rows), by_tone

    @cached_property
    def _leakage(self) -> list[np.ndarray]:
        """On each axis, the power that a path at one point of the grid shows at every other."""
        return [power(response @ adjoint(response)) for response in self._responses]

    @cached_property
    def _total_leakage(self) -> np.ndarray:
        return self._blurred(np.ones([len(axis) for axis in self._axes], np.float32))


def _steering(cycles: np.ndarray, elements: int) -> np.ndarray:
    """A line of elements' response at unit norm, [beam, element]."""
    return phasor(2 * np.pi * np.outer(cycles, np.arange(elements))) / elements**0.5
