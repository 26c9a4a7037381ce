"""Soft combining for the BLER tables.

Each transmission adds information at its effective SINR. Bits that a redundancy version sends for the first time lower
the code rate, and bits that it repeats add their energy. What this leaves out is measured, and is in the tables.
"""

import numpy as np

from .bler_tables import BlerTable
from .shannon import shannon_rate, shannon_sinr_db
from .transport import REDUNDANCY_VERSIONS


class SoftCombining:
    """The blocks of a `table` over a range of sizes, in a buffer of `limit_bits`.

    `formats` index the table: a block's size and its MCS, each [block].
    """

    def __init__(self, table: BlerTable, symbols: range, limit_bits: float) -> None:
        self._table, sizes = table, table.sizes
        self._first_bits = np.array(symbols)[:, None] * sizes.bits_per_symbol / sizes.blocks
        length, starts = sizes.circular_buffer(limit_bits)
        # Fillers lie between the starts of versions 0 and 1 or 2, and are never read.
        filler_start = (sizes.block_bits - 2 * sizes.lifting)[..., None]
        self._starts = (starts - np.clip(starts - filler_start, 0, sizes.fillers[..., None]))[..., REDUNDANCY_VERSIONS]
        self._length = length - sizes.fillers

    def information(self, formats: tuple[np.ndarray, np.ndarray], effective_db: np.ndarray) -> np.ndarray:
        """The bits per symbol that one transmission carries towards decoding, [block]."""
        needed_db = self._table.centres_db[formats] - shannon_sinr_db(self._rate(formats))
        carried = shannon_rate(10 ** ((effective_db - needed_db) / 10))
        return np.maximum(carried, 1e-9)

    def margin_db(
        self, formats: tuple[np.ndarray, np.ndarray], count: np.ndarray, symbols: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """How far `count` transmissions together are above the centre of the waterfall, before the measured gap.

        `symbols` is their sum in units of the first transmission's, and `information` their sum weighted by that.
        """
        rate, first_bits = self._rate(formats), self._first_bits[formats]

        def needed_db(count: np.ndarray, symbols: np.ndarray) -> np.ndarray:
            distinct = self._distinct_bits(formats, count, first_bits * symbols / count) / first_bits
            return shannon_sinr_db(rate / distinct) - 10 * np.log10(symbols / distinct)

        # The lowest rates repeat bits in their first transmission too, which their waterfalls already include.
        once = np.ones_like(count)
        gain_db = needed_db(once, once) - needed_db(count, symbols)
        return shannon_sinr_db(information / symbols) - shannon_sinr_db(rate) + gain_db

    def bler(
        self, formats: tuple[np.ndarray, np.ndarray], count: np.ndarray, symbols: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """The chance that a block is still not decoded after `count` transmissions, [block]."""
        gaps_db = self._table.combining_gaps_db[formats[1], np.minimum(count, len(REDUNDANCY_VERSIONS)) - 1]
        return self._table.bler_at(self.margin_db(formats, count, symbols, information) - gaps_db, formats)

    def _rate(self, formats: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        sizes = self._table.sizes
        return sizes.block_bits[formats] * sizes.bits_per_symbol[formats] / self._first_bits[formats]

    def _distinct_bits(self, formats: tuple[np.ndarray, np.ndarray], count: np.ndarray, each: np.ndarray) -> np.ndarray:
        """How much of a code block's circular buffer `count` transmissions of `each` bits cover."""
        length = self._length[formats][:, None]
        starts = np.where(np.arange(len(REDUNDANCY_VERSIONS)) < count[:, None], self._starts[formats], length)
        return np.minimum(np.diff(np.sort(starts), append=length), each[:, None]).sum(axis=1)
