"""The delays that the uplink can tell apart, and the transforms to and from them."""

import numpy as np

from ..core.arrays import Array, gather, like, namespace, pad
from ..core.grid import PilotGrid
from ..core.transforms import from_delays, to_delays


class DelayGrid:
    """`oversampling` points per tap over the span that the SRS leaves unaliased, from a little before zero.

    `turns` [delay] holds each delay as a fraction of a symbol, which is its phase step per subcarrier in turns.
    `sounded` is the width of the SRS in subcarriers.
    """

    def __init__(self, grid: PilotGrid, oversampling: int = 2) -> None:
        self.grid, self.oversampling = grid, oversampling
        self.comb = int(np.gcd.reduce(np.diff(grid.uplink)))
        self.sounded = grid.uplink[-1] - grid.uplink[0] + self.comb
        self.size = oversampling * -(-grid.subcarriers // self.comb)
        self.period = self.size * self.comb
        self.steps = np.arange(self.size) - self.size // 12
        self.turns = self.steps / self.period

    def of_uplink(self, uplink: Array, tapered: bool = False) -> Array:
        """[..., srs tone] -> [..., delay]. A path shows its gain's magnitude; the phase is arbitrary.

        A `tapered` transform has a Hann window: lower sidelobes, and wider peaks.
        """
        window = np.hanning(len(self.grid.uplink) + 2)[1:-1] if tapered else np.ones(len(self.grid.uplink))
        uplink = uplink * like((window * self.size**0.5 / window.sum()).astype(np.complex64), uplink)
        tones = (np.array(self.grid.uplink) - self.grid.uplink[0]) // self.comb
        if tones[-1] >= len(tones):
            source = np.full(tones[-1] + 1, len(tones))
            source[tones] = np.arange(len(tones))
            uplink = gather(uplink, source)
        return self._from_zero(to_delays(pad(uplink, self.size)))

    def of_band(self, band: Array) -> Array:
        """[..., subcarrier] -> [..., delay], on the scale of a unitary transform."""
        return self._from_zero(to_delays(pad(band, self.period)))

    def to_band(self, gains: Array) -> Array:
        """Path gains [..., delay] -> [..., subcarrier]."""
        xp, early = namespace(gains), int(-self.steps[0])
        gains = gains * self.period**0.5
        wrapped = xp.concatenate([pad(gains[..., early:], self.period - early), gains[..., :early]], axis=-1)
        return from_delays(wrapped)[..., : self.grid.subcarriers]

    def _from_zero(self, taps: Array) -> Array:
        early = int(-self.steps[0])
        return namespace(taps).concatenate(
            [taps[..., taps.shape[-1] - early :], taps[..., : self.size - early]], axis=-1
        )
