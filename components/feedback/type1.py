"""The Type I single-panel codebook."""

import math

import numpy as np

from ..core.chunks import in_chunks
from ..core.geometry import Panel
from .base import PrecoderCodec
from .bits import width_for
from .nr.beams import LARGE_LAYOUTS, LAYOUTS, check_choice, check_panel, unit_vectors
from .nr.fields import FieldReader, subband_order, write_fields
from .nr.type1_codebook import Type1Table
from .nr.type1_large import ModeA, ModeB


class Type1(PrecoderCodec):
    """One DFT beam for the band, and a co-phase for each subband (TS 38.214 5.2.2.2.1 and 5.2.2.2.1a).

    Up to 32 ports `mode` is 1, or 2, in which each subband also picks one of four neighbouring beams at ranks 1 and 2.
    On more ports it is "A", or "B", in which each layer picks its own beam and co-phase. Left out, it is 1 or "A".
    A `wideband` report has one i2 for all subbands. Above rank 1 the columns span the eigenvectors' space as well as
    they can, in no given order.
    """

    def __init__(
        self, panel: Panel, frequencies: int, rank: int = 1, mode: int | str | None = None, wideband: bool = False
    ) -> None:
        check_panel("type1", panel, ((1, 1), *LAYOUTS, *LARGE_LAYOUTS))
        modes: tuple[int | str, ...] = (1, 2) if panel.ports <= 32 else ("A", "B")
        mode = modes[0] if mode is None else mode.upper() if isinstance(mode, str) else mode
        check_choice("type1", "rank", rank, range(1, min(4, panel.ports) + 1), f"on {panel.ports} ports")
        check_choice("type1", "mode", mode, modes, f"on {panel.ports} ports")
        super().__init__(panel, frequencies, rank)
        self.mode, self.wideband = mode, wideband
        self._book: Type1Table | ModeA | ModeB
        if isinstance(mode, str):
            self._book = (ModeA if mode == "A" else ModeB)(panel, rank, wideband)
        else:
            self._book = Type1Table(panel, rank, mode, wideband)
        self._order = subband_order(1 if wideband else frequencies)
        self._i1_widths = np.array([width_for(size) for size in self._book.i1_sizes])
        self._i2_width = width_for(self._book.i2_size)

    @property
    def num_bits(self) -> int:
        return int(self._i1_widths.sum()) + self._i2_width * len(self._order) * math.prod(self._book.i2_shape)

    def pmi(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices in reports: (i11, i12, i13) as [batch, 3], and i2 as [batch, subband or 1].

        In mode B they are i11 and each layer's i12, and i2 has a last axis of layers. Unused values wrap around.
        """
        reader = FieldReader(bits)
        i1 = reader.read(self._i1_widths, len(self._i1_widths)) % self._book.i1_sizes
        return i1, reader.read(self._i2_width, len(self._order), *self._book.i2_shape)[:, np.argsort(self._order)]

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(self._chunk_to_bits, 16, report)

    def _chunk_to_bits(self, report: np.ndarray) -> np.ndarray:
        i1, i2 = self._book.search(unit_vectors(report))
        return write_fields([(i1, self._i1_widths), (i2[:, self._order], self._i2_width)], self.num_bits)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        i1, i2 = self.pmi(bits)
        return self._book.precoders(i1, np.broadcast_to(i2, (len(bits), self.frequencies, *self._book.i2_shape)))

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + self._book.search_flops(self.frequencies)

    def decoder_flops(self, bits: np.ndarray) -> float:
        """The precoders come from a table, but for a co-phase that only swaps parts and signs."""
        return self.unit_norm_flops
