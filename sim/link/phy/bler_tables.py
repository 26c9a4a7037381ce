"""EESM and BLER tables for the 256QAM MCS table, measured on this package's own LDPC chain.

Sionna's tables stop at 2,000-bit code blocks, are 1.7 dB coarse and lack the lowest MCSs. Here each MCS has its EESM
β and, for several code-block sizes, a waterfall: the normal distribution of the SNR at which a block starts to decode,
with its mean stored as a gap to Shannon's limit. tests/benchmarks/bler_tables.py measures them.
"""

import functools
import json
import math
from importlib import resources
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..kernels import kernel, subroutine
from .shannon import shannon_sinr_db
from .transport import BlockSizes, block_sizes

TABLE_VERSION = 2


def shannon_db(sizes: BlockSizes, symbols: int | range) -> np.ndarray:
    """The SNR at which capacity equals each MCS's bits per symbol, [..., mcs]."""
    return shannon_sinr_db(sizes.block_bits * sizes.blocks / np.asarray(symbols)[..., None])


@kernel
def effective_sinr_db(sinrs: np.ndarray, betas: np.ndarray) -> np.ndarray:
    """`eesm_db` of each block: `sinrs` [block, element] and `betas` [block] -> [block]."""
    effective_db = np.empty(len(sinrs))
    for block in range(len(sinrs)):
        effective_db[block] = eesm_db(sinrs[block], betas[block])
    return effective_db


@subroutine
def eesm_db(sinrs: np.ndarray, beta: float) -> float:
    """EESM of linear `sinrs` [element], as a log-sum-exp that cannot underflow. Elements that are NaN do not count."""
    lowest, counted, total = np.inf, 0, 0.0
    for element in range(len(sinrs)):
        lowest = sinrs[element] if sinrs[element] < lowest else lowest
    for element in range(len(sinrs)):
        if not math.isnan(sinrs[element]):
            counted, total = counted + 1, total + math.exp(np.float32(max((lowest - sinrs[element]) / beta, -60.0)))
    return 10 * math.log10(max(lowest - beta * math.log(total / counted), 1e-9))


class BlerTable:
    """Transport blocks of `symbols` QAM symbols over all layers. A range of them adds a first axis to every result.

    A code block decodes on AWGN from an SNR with the mean `centres_db` [..., mcs] and the deviation `widths_db`.
    `combining_gaps_db` [mcs, transmission] is what soft combining needs beyond its model in `soft_combining.py`.
    """

    def __init__(self, symbols: int | range) -> None:
        rows = json.loads(resources.files(__package__).joinpath("bler_tables.json").read_text())["mcs"]
        self.sizes = block_sizes(symbols)
        self.betas = np.array([row["beta"] for row in rows])
        self.combining_gaps_db = np.array([[0, *row["combining_gap_db"]] for row in rows])

        def interpolated(key: str) -> np.ndarray:
            by_mcs = zip(np.log(self.sizes.block_bits.T), rows, strict=True)
            return np.transpose([np.interp(bits, np.log(row["block_bits"]), row[key]) for bits, row in by_mcs])

        self.widths_db = interpolated("width_db")
        self.centres_db = shannon_db(self.sizes, symbols) + interpolated("gap_db")

    def effective_db(self, sinrs: np.ndarray) -> np.ndarray:
        """Linear SINRs [..., element] -> the SNR on AWGN that is as good, [..., mcs]."""
        blocks = np.ascontiguousarray(sinrs).reshape(-1, sinrs.shape[-1])
        by_mcs = [effective_sinr_db(blocks, np.full(len(blocks), beta)) for beta in self.betas]
        return np.transpose(by_mcs).reshape(*sinrs.shape[:-1], -1)

    def bler(self, sinrs: np.ndarray) -> np.ndarray:
        """The chance of losing the block: linear SINRs [..., element] -> [..., mcs]."""
        return self.bler_at(self.effective_db(sinrs) - self.centres_db)

    def bler_at(self, margins_db: np.ndarray, formats: Any = ...) -> np.ndarray:
        """The same at `margins_db` above the centres of the waterfalls that the index `formats` picks."""
        return 1 - ndtr(margins_db / self.widths_db[formats]) ** self.sizes.blocks[formats]

    def needed_db(self, bler: float) -> np.ndarray:
        """The SNR on AWGN that gives this BLER, [..., mcs]."""
        return self.centres_db + self.widths_db * ndtri((1 - bler) ** (1 / self.sizes.blocks))


bler_table = functools.cache(BlerTable)
