"""The Type I single-panel codebook."""

import numpy as np

from ..core.chunks import in_chunks
from ..core.geometry import Panel
from .base import PrecoderCodec
from .bits import width_for
from .nr.beams import LAYOUTS, check_choice, check_panel, unit_vectors
from .nr.fields import FieldReader, subband_order, write_fields
from .nr.type1_codebook import Type1Search, codewords


class Type1(PrecoderCodec):
    """One DFT beam for the band, and a co-phase for each subband (TS 38.214 5.2.2.2.1).

    In `mode` 2 each subband also picks one of four neighbouring beams, at ranks 1 and 2. A `wideband` report has one
    i2 for all subbands. Above rank 1 the columns span the eigenvectors' space as well as they can, in no given order.
    """

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1, mode: int = 1, wideband: bool = False) -> None:
        check_panel("type1", panel, ((1, 1), *LAYOUTS))
        check_choice("type1", "rank", rank, range(1, min(4, panel.ports) + 1), f"on {panel.ports} ports")
        check_choice("type1", "mode", mode, (1, 2))
        check_choice("type1", "wideband", wideband, (True, False))
        super().__init__(panel, frequencies, rank)
        self.mode, self.wideband = mode, wideband
        self._codewords = codewords(panel, rank, mode)
        self._search = Type1Search(self._codewords.reshape(-1, *self._codewords.shape[3:]), wideband)
        self._order = subband_order(1 if wideband else frequencies)
        self._widths = np.array([width_for(size) for size in self._codewords.shape[:4]])

    @property
    def num_bits(self) -> int:
        return int(self._widths[:3].sum() + self._widths[3] * len(self._order))

    def pmi(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices in reports: (i11, i12, i13) as [batch, 3], and i2 as [batch, subband or 1].

        Values that the standard leaves unused wrap around.
        """
        reader = FieldReader(bits)
        i1 = reader.read(self._widths[:3], 3) % self._codewords.shape[:3]
        return i1, reader.read(self._widths[3], len(self._order))[:, np.argsort(self._order)]

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(self._chunk_to_bits, 16, report)

    def _chunk_to_bits(self, report: np.ndarray) -> np.ndarray:
        i1, i2 = self._search(unit_vectors(report))
        i1 = np.stack(np.unravel_index(i1, self._codewords.shape[:3]), axis=1)
        return write_fields([(i1, self._widths[:3]), (i2[:, self._order], self._widths[3])], self.num_bits)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        i1, i2 = self.pmi(bits)
        i2 = np.broadcast_to(i2, (len(bits), self.frequencies))
        return np.ascontiguousarray(np.moveaxis(self._codewords[(*i1.T[..., None], i2)], 1, -1))

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + self._search.flops(self.frequencies)

    def decoder_flops(self, bits: np.ndarray) -> float:
        """The precoders come from a table."""
        return self.unit_norm_flops
