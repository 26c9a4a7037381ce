"""How the PDSCH's band divides into the subbands that are scheduled, and into PRGs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...loop.subbands import nr_subband_sizes
from ..phy.pdsch import TABLE_TONES
from ..settings import SUBCARRIERS_PER_RB, LinkSettings

# NR has no subband CQI on a narrower band.
_FEWEST_RB = 24


@dataclass(frozen=True)
class Band:
    """Widths in subcarriers: of the band, of a subband and of a PRG. The last subband and the last PRG may be short."""

    subcarriers: int
    subband_width: int
    prg_width: int
    # The BLER tables read few subcarriers, so precoders for the others would be wasted.
    table_tones_only: bool = False

    @classmethod
    def of(cls, link: LinkSettings, subcarriers: int) -> Self:
        blocks, prg_width = subcarriers // SUBCARRIERS_PER_RB, link.prg_subcarriers(subcarriers)
        whole = link.cqi == "wideband" or link.prg == "wideband" or blocks < _FEWEST_RB
        subband_width = subcarriers if whole else SUBCARRIERS_PER_RB * nr_subband_sizes(blocks)[0]
        return cls(subcarriers, subband_width, prg_width, prg_width == 1 and link.decoding == "tables")

    @cached_property
    def resource_blocks(self) -> np.ndarray:
        """The size of each subband."""
        return np.bincount(np.arange(0, self.subcarriers, SUBCARRIERS_PER_RB) // self.subband_width)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each subband's share of the band."""
        return self.resource_blocks / self.resource_blocks.sum()

    @cached_property
    def prgs(self) -> slice:
        """The PRGs that get a precoder."""
        count = -(-self.subcarriers // self.prg_width)
        return slice(TABLE_TONES.start, count, TABLE_TONES.step) if self.table_tones_only else slice(count)

    @cached_property
    def prg_subbands(self) -> np.ndarray:
        """The subband of each of those PRGs."""
        return np.arange(0, self.subcarriers, self.prg_width)[self.prgs] // self.subband_width

    @cached_property
    def judged_prgs(self) -> np.ndarray:
        """The PRGs at which the scheduler judges each subband, [subband, prg]: its middle, or eight across the band."""
        first = np.flatnonzero(np.diff(self.prg_subbands, prepend=-1))
        counts = np.diff(first, append=len(self.prg_subbands))
        judged = min(8, counts[0]) if len(first) == 1 else 1
        return first[:, None] + (counts[:, None] * (np.arange(judged) + 0.5) / judged).astype(int)
