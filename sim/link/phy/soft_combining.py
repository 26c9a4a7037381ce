"""Soft combining for the BLER tables.

Each transmission adds information at its effective SINR. Bits that a redundancy version sends for the first time lower
the code rate, and bits that it repeats add their energy. What this leaves out is measured, and is in the tables.
"""

import numpy as np

from .bler_tables import BlerTable
from .shannon import shannon_rate, shannon_sinr_db
from .transport import REDUNDANCY_VERSIONS

_VERSIONS = len(REDUNDANCY_VERSIONS)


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
        starts = (starts - np.clip(starts - filler_start, 0, sizes.fillers[..., None]))[..., None, REDUNDANCY_VERSIONS]
        length, sent = (length - sizes.fillers)[..., None, None], np.tri(_VERSIONS, dtype=bool)
        # For 1, 2, 3 and 4 transmissions: the bits from the start of each to the next start, or to the buffer's end.
        edges = np.sort(np.where(sent, starts, length))
        self._spans = np.diff(edges, append=np.broadcast_to(length, edges[..., :1].shape))
        self._rates = sizes.block_bits * sizes.bits_per_symbol / self._first_bits
        self._gaps_db = table.centres_db - shannon_sinr_db(self._rates)
        # The lowest rates repeat bits in their first transmission too, which their waterfalls already include.
        once = np.ones(self._rates.shape, int)
        self._repetition_db = self._needed_db(tuple(np.indices(once.shape)), once, once) - shannon_sinr_db(self._rates)

    def information(self, formats: tuple[np.ndarray, np.ndarray], effective_db: np.ndarray) -> np.ndarray:
        """The bits per symbol that one transmission carries towards decoding, [block]."""
        return np.maximum(shannon_rate(10 ** ((effective_db - self._gaps_db[formats]) / 10)), 1e-9)

    def margin_db(
        self, formats: tuple[np.ndarray, np.ndarray], count: np.ndarray, symbols: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """How far `count` transmissions together are above the centre of the waterfall, before the measured gap.

        `symbols` is their sum in units of the first transmission's, and `information` their sum weighted by that.
        """
        reached_db = shannon_sinr_db(information / symbols)
        return reached_db + self._repetition_db[formats] - self._needed_db(formats, count, symbols)

    def bler(
        self, formats: tuple[np.ndarray, np.ndarray], count: np.ndarray, symbols: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """The chance that a block is still not decoded after `count` transmissions, [block]."""
        gaps_db = self._table.combining_gaps_db[formats[1], np.minimum(count, _VERSIONS) - 1]
        return self._table.bler_at(self.margin_db(formats, count, symbols, information) - gaps_db, formats)

    def _needed_db(self, formats: tuple[np.ndarray, ...], count: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """Shannon's limit for the part of the circular buffer that the transmissions cover, less what they repeat."""
        first_bits, spans = self._first_bits[formats], self._spans[*formats, np.minimum(count, _VERSIONS) - 1]
        distinct = np.minimum(spans, (first_bits * symbols / count)[..., None]).sum(axis=-1) / first_bits
        return shannon_sinr_db(self._rates[formats] / distinct) - 10 * np.log10(symbols / distinct)
