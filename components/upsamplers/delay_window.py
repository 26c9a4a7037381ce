"""The beam-delay picture on which SRCsiNet and the ISTA networks work."""

import numpy as np

from ..core.arrays import Array, adjoint, like, namespace, power, to_numpy
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.tiles import beam_order, from_planes, from_tiles, level, real_form, times, to_planes
from .base import Observation
from .uplink_timing import aligned_uplink

# Taps before zero delay, for the first path's side lobes.
EARLY_TAPS = 10
# A tap's value is this many times its amplitude, which suits the networks' activations and first thresholds.
TAP_GAIN = 4.0


class DelayWindow:
    """The beams in tile order and the delays up to `window_us`, with `oversampling` delays to each tap of the band.

    A picture holds a gain for each, as planes [batch, beam, delay, 2]. The UE's antennas count as batch.
    """

    def __init__(self, panel: Panel, grid: PilotGrid, window_us: float, oversampling: float) -> None:
        self.panel, self.grid, self.oversampling = panel, grid, oversampling
        # Past its own unaliased span, the uplink would show false paths too.
        span = grid.subcarriers / max(np.diff(grid.uplink), default=1)
        early = min(EARLY_TAPS, span // 8)
        late = min(1e-6 * window_us * grid.spacing_hz * grid.subcarriers, span - early)
        self.taps = np.arange(-int(early * oversampling), max(1, int(late * oversampling))) / oversampling
        self.beams = panel.beam_matrix()[beam_order(panel)]
        self.to_pilots = self.phasors(np.array(grid.downlink)) / TAP_GAIN
        self._to_band = real_form(self.phasors(np.arange(grid.subcarriers)) / TAP_GAIN)

        # A taper keeps the side lobes of strong paths from passing for weak ones.
        tones = len(grid.uplink)
        taper = np.sin(np.pi * (np.arange(tones) + 0.5) / tones)
        weights = (taper / np.linalg.norm(taper)).astype(np.float32)
        self._from_uplink = weights[:, None] * adjoint(self.phasors(np.array(grid.uplink)))

        self._mix, offsets = grid.port_sampling(panel.ports)
        self.staggered = bool(offsets.any())
        self._stagger = np.exp(-2j * np.pi * np.outer(offsets, self.taps) / grid.subcarriers).astype(np.complex64)

    def phasors(self, tones: np.ndarray) -> np.ndarray:
        """The response of a unit path at each delay, with its phase taken mid-band, [delay, tone]."""
        offsets = tones / self.grid.subcarriers - 0.5
        return np.exp(-2j * np.pi * np.outer(self.taps, offsets)).astype(np.complex64)

    def measured(self, pilots: Array) -> Array:
        """The pilots in the rows of `to_rows`: [batch, rx, port, pilot] -> planes [batch·rx, row, pilot, 2]."""
        xp = namespace(pilots)
        rows = xp.matmul(like(self._mix if self.staggered else self.beams, pilots), pilots)
        return to_planes(xp.reshape(rows, (-1, *pilots.shape[2:])))

    def to_rows(self, picture: Array) -> Array:
        """Mixes a picture's beams into rows that `to_pilots` measures one by one. An ideal grid needs no mixing."""
        if not self.staggered:
            return picture
        rows = namespace(picture).matmul(like(self._mix @ adjoint(self.beams), picture), from_planes(picture))
        return to_planes(rows * like(self._stagger, picture))

    def from_rows(self, rows: Array) -> Array:
        """The inverse of `to_rows`."""
        if not self.staggered:
            return rows
        aligned = from_planes(rows) * like(self._stagger.conj(), rows)
        return to_planes(namespace(rows).matmul(like(self.beams @ self._mix, rows), aligned))

    def uplink_level(self, observation: Observation) -> Array:
        """The `level` of the uplink's power, aligned with the downlink, [batch·rx, beam, delay, 1]."""
        uplink, rx_antennas = aligned_uplink(observation, self.panel, self.grid), observation.pilots.shape[1]
        xp = namespace(uplink)
        beams = xp.reshape(xp.matmul(like(self.beams, uplink), uplink), (-1, uplink.shape[3]))
        levels = level(power(xp.matmul(beams, like(self._from_uplink, uplink))))
        levels = xp.reshape(levels, (-1, self.panel.ports, len(self.taps), 1))
        return levels if uplink.shape[1] == rx_antennas else xp.repeat(levels, rx_antennas, axis=0)

    def to_band(self, picture: Array) -> Array:
        """The channel of a picture, as planes [batch, beam, subcarrier, 2]."""
        return times(picture, self._to_band)

    def passband(self, tiles: Array, rx_antennas: int) -> np.ndarray:
        """A mask's tiles as [batch, beam, tap] of `to_beam_delay`: the first UE antenna's, and 0 outside the window."""
        mask = from_tiles(to_numpy(tiles), self.panel.ports)[::rx_antennas, ..., 0]
        taps = np.arange(np.ceil(self.taps[0]), np.floor(self.taps[-1]) + 1).astype(int)
        nearest = np.rint((taps - self.taps[0]) * self.oversampling).astype(int)
        full = np.zeros((*mask.shape[:2], self.grid.subcarriers), np.float32)
        full[:, beam_order(self.panel)[:, None], taps] = mask[..., nearest]
        return full
