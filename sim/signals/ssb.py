"""The SS/PBCH block of TS 38.211 7.4.3, which is sent on one antenna port."""

import functools

import numpy as np

from .reference import ReferenceSignal
from .sequences import gold_qpsk, shift_register

SSB_WIDTH = 240
_SYNC = slice(56, 183)


def pss(cell_id: int) -> np.ndarray:
    """The primary synchronisation signal: 127 values of ±1."""
    return np.roll(1.0 - 2 * shift_register((0, 1, 1, 0, 1, 1, 1), (0, 4), 127), -43 * (cell_id % 3))


def sss(cell_id: int) -> np.ndarray:
    """The secondary synchronisation signal: 127 values of ±1."""
    group, sector = divmod(cell_id, 3)
    first, second = (1.0 - 2 * shift_register((1, 0, 0, 0, 0, 0, 0), (0, tap), 127) for tap in (4, 1))
    return np.roll(first, -(15 * (group // 112) + 5 * sector)) * np.roll(second, -(group % 112))


def ssb_block(cell_id: int) -> np.ndarray:
    """The first block of a frame, [symbol, subcarrier]. Its PBCH carries the scrambled all-zero codeword."""
    block = np.zeros((4, SSB_WIDTH), np.complex64)
    block[0, _SYNC], block[2, _SYNC] = pss(cell_id), sss(cell_id)
    pbch = np.zeros(block.shape, bool)
    pbch[1] = pbch[3] = pbch[2, :48] = pbch[2, 192:] = True
    dmrs = pbch & (np.arange(SSB_WIDTH) % 4 == cell_id % 4)
    block[dmrs] = gold_qpsk(2**11 * (cell_id // 4 + 1) + 2**6 + cell_id % 4, 144)
    block[pbch & ~dmrs] = gold_qpsk(cell_id, 432)
    return block


def ssb_subcarriers(width: int) -> range:
    """The 20 resource blocks in the middle of a band of `width` subcarriers."""
    start = (width - SSB_WIDTH) // 24 * 12
    return range(start, start + SSB_WIDTH)


@functools.lru_cache(maxsize=8)
def ssb_signal(width: int) -> ReferenceSignal:
    """Cell 0's block. The UE has decoded the PBCH, so it knows every element."""
    return ReferenceSignal(np.array([ssb_subcarriers(width)]), np.ones((1, 4, 1), np.complex64), ssb_block(0)[None])
