"""EESM and BLER tables for the 256QAM MCS table, measured on this package's own LDPC chain.

Sionna's tables stop at 2,000-bit code blocks, are 1.7 dB coarse and lack the lowest MCSs. Here each MCS has its EESM
β and, for several code-block sizes, a waterfall: the normal distribution of the SNR at which a block starts to decode,
with its mean stored as a gap to Shannon's limit. tests/benchmarks/bler_tables.py measures them.
"""

import functools
import json
from importlib import resources

import numpy as np
from scipy.special import ndtr, ndtri

from .shannon import shannon_sinr_db
from .transport import BlockSizes, block_sizes

TABLE_VERSION = 1


def shannon_db(sizes: BlockSizes, symbols: int) -> np.ndarray:
    """The SNR at which capacity equals each MCS's bits per symbol, [mcs]."""
    return shannon_sinr_db(sizes.block_bits * sizes.blocks / symbols)


def effective_sinr_db(sinrs: np.ndarray, betas: np.ndarray) -> np.ndarray:
    """EESM, as a log-sum-exp that cannot underflow: [..., element] -> [..., beta]."""
    lowest = sinrs.min(axis=-1, keepdims=True)
    excess, mean = lowest - sinrs, np.full(sinrs.shape[-1], 1 / sinrs.shape[-1], sinrs.dtype)
    means = np.stack([np.exp(np.maximum(excess * (1 / beta), -60)) @ mean for beta in betas.tolist()], axis=-1)
    return 10 * np.log10(np.maximum(lowest - betas * np.log(means), 1e-9))


class BlerTable:
    """Transport blocks of `symbols` QAM symbols over all layers."""

    def __init__(self, symbols: int) -> None:
        rows = json.loads(resources.files(__package__).joinpath("bler_tables.json").read_text())["mcs"]
        self.sizes = block_sizes(symbols)
        self._betas = np.array([row["beta"] for row in rows])
        gaps_db, self._widths_db = np.transpose(
            [
                [np.interp(np.log(bits), np.log(row["block_bits"]), row[key]) for key in ("gap_db", "width_db")]
                for bits, row in zip(self.sizes.block_bits, rows, strict=True)
            ]
        )
        self._centres_db = shannon_db(self.sizes, symbols) + gaps_db

    def effective_db(self, sinrs: np.ndarray) -> np.ndarray:
        """Linear SINRs [..., element] -> the SNR on AWGN that is as good, [..., mcs]."""
        return effective_sinr_db(sinrs, self._betas)

    def bler(self, sinrs: np.ndarray) -> np.ndarray:
        """The chance of losing the block: linear SINRs [..., element] -> [..., mcs]."""
        margins = (self.effective_db(sinrs) - self._centres_db) / self._widths_db
        return 1 - ndtr(margins) ** self.sizes.blocks

    def needed_db(self, bler: float) -> np.ndarray:
        """The SNR on AWGN that gives this BLER, [mcs]."""
        return self._centres_db + self._widths_db * ndtri((1 - bler) ** (1 / self.sizes.blocks))


bler_table = functools.cache(BlerTable)
