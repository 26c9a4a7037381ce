"""The delays that the uplink can tell apart, and the transforms to and from them."""

import numpy as np

from ..core.arrays import Array, like, namespace, pad
from ..core.grid import PilotGrid, scatter
from ..core.transforms import from_delays, to_delays


class DelayGrid:
    """`oversampling` points per tap over the span that the SRS leaves unaliased, from a little before zero.

    `turns` [delay] holds each delay as a fraction of a symbol, which is its phase step per subcarrier in turns.
    The first `early` of them are negative. `sounded` is the width of the SRS in subcarriers.
    """

    def __init__(self, grid: PilotGrid, oversampling: int = 2) -> None:
        self.grid, self.oversampling = grid, oversampling
        self.comb = int(np.gcd.reduce(np.diff(grid.uplink)))
        self.sounded = grid.uplink[-1] - grid.uplink[0] + self.comb
        self.size = oversampling * -(-grid.subcarriers // self.comb)
        self.period = self.size * self.comb
        self.early = self.size // 12
        self.turns = (np.arange(self.size) - self.early) / self.period

    def of_uplink(self, uplink: Array, tapered: bool = False) -> Array:
        """Path gains, up to an arbitrary phase: [..., srs tone] -> [..., delay].

        A `tapered` transform has a Hann window: lower sidelobes, and wider peaks.
        """
        window = np.hanning(len(self.grid.uplink) + 2)[1:-1] if tapered else np.ones(len(self.grid.uplink))
        uplink = uplink * like((window * self.size**0.5 / window.sum()).astype(np.complex64), uplink)
        tones = (np.array(self.grid.uplink) - self.grid.uplink[0]) // self.comb
        if tones[-1] >= len(tones):
            uplink = scatter(uplink, tones, tones[-1] + 1)
        return self._ascending(to_delays(pad(uplink, self.size)))

    def of_band(self, band: Array) -> Array:
        """The unitary transform of a whole band: [..., subcarrier] -> [..., delay]."""
        return self._ascending(to_delays(pad(band, self.period)))

    def to_band(self, gains: Array) -> Array:
        """The channel of these path gains: [..., delay] -> [..., subcarrier]."""
        xp, early = namespace(gains), self.early
        gains = gains * self.period**0.5
        wrapped = xp.concatenate([pad(gains[..., early:], self.period - early), gains[..., :early]], axis=-1)
        return from_delays(wrapped)[..., : self.grid.subcarriers]

    def _ascending(self, taps: Array) -> Array:
        """The grid's delays from an inverse DFT, which has the negative ones at its end."""
        negative = taps[..., taps.shape[-1] - self.early :]
        return namespace(taps).concatenate([negative, taps[..., : self.size - self.early]], axis=-1)
