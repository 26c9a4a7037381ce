"""What a gNB keeps of a user's last SRS occasions, and the looks that it makes of them (docs/methods/sparse-pilots.md).

The looks are the principal components of the occasions. A slow user's occasions are alike, so the first component is
their coherent sum. A fast user's differ, and the components then average each path's fading. No phase of an occasion
matters to them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core import flops
from ..core.arrays import adjoint, delay_phasors, power, rms
from ..core.geometry import Panel
from ..core.grid import PilotGrid

# An upsampler's work grows with the looks, and more than these add nothing.
_USUAL_LOOKS, _LOOKS_PER_ANTENNA = 4, 2
# The components are found on this many of the strongest beams, and the timing on fewer pairs of antenna and beam.
_BEAMS, _TIMING_STREAMS = 16, 8
# A beam and delay counts if its power exceeds the noise's by this many standard errors.
_SIGNIFICANCE = 3
# Two occasions' timings may differ by this much. The search takes steps of a share of a tap.
_REACH_S, _STEP_TAPS = 300e-9, 0.2


class SrsHistory(NamedTuple):
    """The earlier `uplinks`, newest first, each [batch, antenna, port, srs tone], and their `noise_var` [batch, age].

    `filled` [batch] says how many there have been. The other ages repeat the oldest.
    """

    uplinks: tuple[np.ndarray, ...]
    noise_var: np.ndarray
    filled: np.ndarray


@dataclass(frozen=True)
class SrsMemory:
    """Joins each SRS occasion with those before it, up to so many `occasions` in all."""

    panel: Panel
    grid: PilotGrid
    occasions: int

    def remember(self, uplink: np.ndarray, state: SrsHistory | None, noise_var: np.ndarray) -> SrsHistory:
        """The state after this `uplink`, whose noise variance is `noise_var` [batch]. It keeps the array itself."""
        kept = self.occasions - 1
        if state is None:
            state = SrsHistory((uplink,) * kept, np.repeat(noise_var[:, None], kept, 1), np.zeros(len(uplink), int))
        variances = np.concatenate([noise_var[:, None], state.noise_var[:, :-1]], axis=1)
        return SrsHistory((uplink, *state.uplinks[:-1]), variances, np.minimum(state.filled + 1, kept))

    def __call__(self, uplink: np.ndarray, state: SrsHistory | None, noise_var: np.ndarray) -> np.ndarray:
        """This `uplink` [batch, antenna, port, srs tone] and those in `state` -> [batch, look, port, srs tone].

        The looks have this occasion's timing, and their mean noise variance is its `noise_var` [batch].
        """
        if state is None or not len(uplink):
            return uplink
        uplinks, variances = (uplink, *state.uplinks[: state.filled.min()]), np.c_[noise_var, state.noise_var]
        looks = np.empty(
            (len(uplink), self._look_count(len(uplinks), uplink.shape[1]), *uplink.shape[2:]), np.complex64
        )
        for user, (newest, *earlier) in enumerate(variances[:, : len(uplinks)].astype(float)):
            occasions = np.stack([each[user] for each in uplinks], dtype=np.complex64)
            if newest and all(earlier):  # bring all to the same noise
                occasions[1:] *= np.sqrt(newest / np.array(earlier))[:, None, None, None]
            scale = rms(occasions[None])[0]
            looks[user] = self._components(occasions / scale, newest / scale.item() ** 2) * scale
        return looks

    def srs_flops(self, uplink: np.ndarray) -> float:
        """The real operations that make one user's looks from a full history."""
        _, antennas, ports, tones = uplink.shape
        rows, beams = self.occasions * antennas, min(_BEAMS, ports)
        pairs = 1.5 * self.occasions * (self.occasions - 1) * min(_TIMING_STREAMS, antennas * beams)
        transforms = flops.matmul(rows * ports, ports // self.panel.polarizations, tones)
        transforms += (rows * beams + 2 * self.occasions * _TIMING_STREAMS) * flops.fft(2 * tones)
        components = flops.matmul(rows, 2 * tones * beams, rows) + flops.eigh(rows)
        mixing = flops.matmul(1 + self._look_count(self.occasions, antennas), rows, ports * tones)
        return transforms + flops.matmul(pairs, tones, 1 + len(self._shifts)) + components + mixing

    def _look_count(self, occasions: int, antennas: int) -> int:
        return min(occasions * antennas, max(_USUAL_LOOKS, _LOOKS_PER_ANTENNA * antennas))

    def _components(self, occasions: np.ndarray, noise_var: float) -> np.ndarray:
        """One user's [occasion, antenna, port, srs tone] -> [look, port, srs tone]."""
        count, antennas, ports, tones = occasions.shape
        by_polarization = occasions.reshape(-1, len(self._to_beams), tones)
        beams = _strongest((self._to_beams @ by_polarization).reshape(occasions.shape), _BEAMS)
        streams = beams.reshape(count, 1, -1, tones)
        clean = np.fft.fft(_weighted_delays(_strongest(streams, _TIMING_STREAMS), noise_var)[0])[..., :tones]
        ramps = self._timing_ramps(clean)[:, None, None]

        cells, total_weight = _weighted_delays(beams * ramps, noise_var)
        cells, looks = cells.reshape(count * antennas, -1), self._look_count(count, antennas)
        strengths, mixes = (x[..., ::-1][..., :looks] for x in np.linalg.eigh(cells @ adjoint(cells) / total_weight))
        # A component counts by the share of it that is signal, so that those of mere noise do not dilute the others.
        shares = np.maximum(1 - noise_var / np.maximum(strengths, 1e-20), 1e-3)
        mixes = adjoint(mixes * np.sqrt(shares / shares.mean()))
        return (mixes @ (occasions * ramps).reshape(count * antennas, -1)).reshape(looks, ports, tones)

    def _timing_ramps(self, beams: np.ndarray) -> np.ndarray:
        """What gives each occasion the first one's timing: [occasion, antenna, beam, tone] -> [occasion, tone].

        Each is matched to those before it, and then again to all others. Beams are matched one by one, since their
        paths have turned apart if the user is fast.
        """
        count, shifts, tones = len(beams), self._shifts, self._centred_tones
        tried, found, aligned = delay_phasors(shifts, tones).T, np.zeros(count), beams.copy()
        # This slight preference leaves an occasion where it is if nothing rises above the noise.
        preference = 1 - 0.1 * (shifts / shifts[-1]) ** 2
        everyone = np.arange(count)
        for index, others in [(k, everyone < k) for k in range(1, count)] + [(k, everyone != k) for k in range(count)]:
            products = (aligned[others].conj() * beams[index]).reshape(-1, len(tones))
            match = (power(products @ tried).sum(axis=0).astype(float) + 1e-20) * preference
            best = np.clip(match.argmax(), 1, len(match) - 2)
            before, peak, after = match[best - 1 : best + 2]
            between = np.clip((after - before) / (2 * abs(2 * peak - before - after) + 1e-40), -0.5, 0.5)
            found[index] = shifts[best] + between * (shifts[1] - shifts[0])
            aligned[index] = beams[index] * delay_phasors(found[index, None], tones)[0]
        return delay_phasors(found - found[0], tones)

    @cached_property
    def _to_beams(self) -> np.ndarray:
        return Panel(self.panel.rows, self.panel.columns).beam_matrix()

    @cached_property
    def _centred_tones(self) -> np.ndarray:
        return np.array(self.grid.uplink) - (self.grid.uplink[0] + self.grid.uplink[-1]) // 2

    @cached_property
    def _shifts(self) -> np.ndarray:
        """The delays that are tried, in turns per subcarrier."""
        reach = _REACH_S * self.grid.spacing_hz
        steps = math.ceil(reach * np.ptp(self.grid.uplink) / _STEP_TAPS)
        return np.linspace(-reach, reach, 2 * steps + 1)


def _strongest(beams: np.ndarray, count: int) -> np.ndarray:
    """So many of the beams [occasion, antenna, beam, tone]."""
    return beams[:, :, np.argsort(-power(beams).sum(axis=(0, 1, 3)), kind="stable")[:count]]


def _weighted_delays(beams: np.ndarray, noise_var: float) -> tuple[np.ndarray, float]:
    """[occasion, antenna, beam, tone] -> [..., delay], with each power weighted by the share of it that is signal.

    Also returns the sum of those weights. At a cell edge the paths show only in their few beams and delays.
    """
    count, antennas, _, tones = beams.shape
    cells = np.fft.ifft(beams, 2 * tones, norm="ortho") * np.float32(math.sqrt(2))
    threshold = (1 + _SIGNIFICANCE / math.sqrt(count * antennas)) * noise_var
    weights = np.maximum(1 - threshold / (power(cells).mean(axis=(0, 1)) + 1e-20), 0).astype(np.float32)
    return cells * np.sqrt(weights), float(weights.sum()) + 1e-9
