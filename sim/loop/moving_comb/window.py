"""Which estimates a UE remembers, and the lags in time and frequency between them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csiloop.components.core.arrays import adjoint, phasor

from ...signals.csi_rs import comb_blocks

# A round is one period of the comb. A UE reads the last two periods' occasions, which belong to up to three rounds.
_PERIODS, ROUNDS = 2, 3
# A wider band is cut into overlapping pieces of about this many resource blocks, so the work grows only linearly.
_PIECE_RB = 56
_DOPPLER_BINS, _DELAY_OVERSAMPLING = 32, 2
# Paths may seem this many taps early.
_GUARD_TAPS = 1.5


@dataclass(frozen=True)
class Lags:
    """The grid of Doppler shifts and delays for a comb that sounds `resource_blocks` in `period` occasions.

    A correlation is a flattened table over every difference in age and in resource block within one piece of the band.
    """

    resource_blocks: int
    period: int

    @property
    def ages(self) -> int:
        return _PERIODS * self.period

    @property
    def width(self) -> int:
        """The resource blocks of a piece. All pieces start on a multiple of the period, and so see the same comb."""
        return min(self.resource_blocks, _PIECE_RB + (self.resource_blocks - _PIECE_RB) % self.period)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first resource block of each piece."""
        last = self.resource_blocks - self.width
        count = 1 + math.ceil(last / (_PIECE_RB - self.period))
        return self.period * np.linspace(0, last // self.period, count).round().astype(int)

    def whole_band(self, pieces: np.ndarray) -> np.ndarray:
        """[..., piece, block] -> [..., resource block]. Each is taken from the piece whose middle is nearest."""
        blocks = np.arange(self.resource_blocks)
        nearest = np.abs(blocks[:, None] - self.starts - (self.width - 1) / 2).argmin(axis=1)
        return pieces[..., nearest, blocks - self.starts[nearest]]

    @cached_property
    def dopplers(self) -> np.ndarray:
        """In cycles per occasion."""
        return np.fft.fftfreq(_DOPPLER_BINS)

    @cached_property
    def delays(self) -> np.ndarray:
        """In cycles per resource block, ascending. Every alias of one is among them too."""
        size = self.period * math.ceil(_DELAY_OVERSAMPLING * self.width / self.period)
        return (np.arange(size) - min(round(_DELAY_OVERSAMPLING * _GUARD_TAPS), size // 8)) / size

    def index(self, ages: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """Where a difference in age and in resource block is in a correlation."""
        return (ages + self.ages - 1) * (2 * self.width - 1) + blocks + self.width - 1

    def correlations(self, spectra: np.ndarray) -> np.ndarray:
        """Powers [filter, doppler, delay] -> [filter, lag]."""
        by_age, by_block = self._phasors
        return (by_age @ spectra @ by_block.T).reshape(len(spectra), -1)

    def spectrum(self, matrix: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """aᴴ·M·a for the wave a of each [doppler, delay]. `pairs` is the `index` of each entry of the `matrix` M."""
        by_age, by_block = self._phasors
        sums = np.zeros(len(by_age) * len(by_block), np.complex64)
        np.add.at(sums, pairs.ravel(), matrix.ravel())
        powers = (adjoint(by_age) @ (sums.reshape(len(by_age), -1) @ by_block.conj())).real
        # Rounding errors could make the weakest negative.
        return np.maximum(powers, 1e-6 * powers.max() + 1e-20)

    @cached_property
    def _phasors(self) -> tuple[np.ndarray, np.ndarray]:
        """[difference in age, doppler] and [difference in resource block, delay]."""
        ages, blocks = np.arange(1 - self.ages, self.ages), np.arange(1 - self.width, self.width)
        return phasor(-2 * np.pi * np.outer(ages, self.dopplers)), phasor(-2 * np.pi * np.outer(blocks, self.delays))


class Window:
    """The estimates that a UE has in one piece of the band at this `occasion`, newest first.

    `rounds`, `blocks` and `ages` are [estimate]. `pairs` [estimate, estimate] are the lags between them, and
    `to_present` [estimate, block] those to each resource block at this occasion.
    """

    def __init__(self, lags: Lags, occasion: int) -> None:
        places = [
            ((occasion - age) // lags.period % ROUNDS, block, age)
            for age in range(min(occasion + 1, lags.ages))
            for block in range(lags.width)[comb_blocks(lags.period, occasion - age)]
        ]
        self.rounds, self.blocks, self.ages = np.array(places).T
        self.pairs = lags.index(self.ages[:, None] - self.ages, self.blocks[:, None] - self.blocks)
        self.to_present = lags.index(-self.ages[:, None], np.arange(lags.width) - self.blocks[:, None])

    def __len__(self) -> int:
        return len(self.ages)
