"""Transport blocks: their sizes and base graphs from Sionna, and the rate matching of TS 38.212 5.4.2.

Sionna's `TBEncoder` gives the same bits, but it can neither repeat bits nor send another redundancy version.
"""

import functools
from typing import NamedTuple

import numpy as np

from csiloop.components.core.compiled import compiled

from ...core.runtime import load_keras
from ...core.seeding import stream
from .ldpc import Graph, decodes, encode

MCS_COUNT = 28
# The redundancy version of each transmission of a block. A fifth starts again.
REDUNDANCY_VERSIONS = (0, 2, 3, 1)
# Only this many payloads are encoded for each format. Fresh scrambling makes every transmission's bits independent.
_PAYLOADS = 2
_MAX_LLR = 20
_LIFTINGS = np.array(sorted(a << j for a in (2, 3, 5, 7, 9, 11, 13, 15) for j in range(8) if a << j <= 384))
# For base graphs 1 and 2: columns of payload, columns that can be sent, and where each redundancy version starts.
_PAYLOAD_COLUMNS, _SENT_COLUMNS = np.array([22, 10]), np.array([66, 50])
_START_COLUMNS = np.array([[0, 17, 33, 56], [0, 13, 25, 43]])
_LIMITED_BUFFER_RB = (32, 66, 107, 135, 162, 217, 273)
_CRC16, _CRC24A, _CRC24B = 0x11021, 0x1864CFB, 0x1800063


class BlockSizes(NamedTuple):
    """The transport block of each MCS in the 256QAM table, all [..., mcs].

    `block_bits` is one of its code `blocks`, with the CRC. `graph` is 0 for base graph 1, and 1 for base graph 2.
    """

    bits_per_symbol: np.ndarray
    code_rate: np.ndarray
    payload_bits: np.ndarray
    block_bits: np.ndarray
    blocks: np.ndarray
    graph: np.ndarray
    lifting: np.ndarray

    @property
    def fillers(self) -> np.ndarray:
        return _PAYLOAD_COLUMNS[self.graph] * self.lifting - self.block_bits

    def circular_buffer(self, limit_bits: float) -> tuple[np.ndarray, np.ndarray]:
        """N_cb [..., mcs] under `limited_buffer_bits`, and k0 [..., mcs, redundancy version]. Both count fillers."""
        whole = _SENT_COLUMNS[self.graph] * self.lifting
        length = np.minimum(whole, np.floor(limit_bits / self.blocks)).astype(int)
        return length, _START_COLUMNS[self.graph] * length[..., None] // whole[..., None] * self.lifting[..., None]


@functools.cache
def block_sizes(symbols: int | range) -> BlockSizes:
    """The transport blocks that fit in `symbols` QAM symbols, counted over all layers. A range adds a first axis."""
    load_keras()
    from sionna.phy.nr.utils import calculate_tb_size, decode_mcs_index

    order, rate = (part.numpy() for part in decode_mcs_index(np.arange(MCS_COUNT), table_index=2, is_pusch=False))
    coded_bits = np.multiply.outer(symbols, order)
    order, rate = (np.broadcast_to(part, coded_bits.shape) for part in (order, rate))
    target = np.vectorize(_quantized_info_bits, [float])(coded_bits * rate.astype(float))
    options = {"target_tb_size": target, "return_cw_length": False, "precision": "double"}
    sizes = calculate_tb_size(order, rate, num_coded_bits=coded_bits, **options)
    payload_bits, block_bits, blocks = (part.numpy().astype(int) for part in sizes[:3])
    second = (payload_bits <= 292) | ((payload_bits <= 3824) & (rate <= 0.67)) | (rate <= 0.25)
    columns = np.where(second, np.array([6, 8, 9, 10])[np.searchsorted([192, 560, 640], block_bits)], 22)
    lifting = _LIFTINGS[np.searchsorted(_LIFTINGS, block_bits / columns)]
    return BlockSizes(order, rate, payload_bits, block_bits, blocks, second.astype(int), lifting)


def _quantized_info_bits(info_bits: float) -> float:
    """Rounds N_info as TS 38.214 5.1.3.2 does, with ties upwards. Sionna 1.2.2 would round them to even."""
    if info_bits <= 3824:
        return info_bits
    step = 2 ** (int(info_bits - 24).bit_length() - 6)
    return 24 + max(3840, step * ((info_bits - 24 + step / 2) // step))


def limited_buffer_bits(resource_blocks: int, most_layers: int) -> float:
    """The soft bits that a UE stores for one transport block: TBS_LBRM over a rate of 2/3."""
    counted = next((count for count in _LIMITED_BUFFER_RB if count >= resource_blocks), resource_blocks)
    return 1.5 * int(block_sizes(156 * counted * most_layers).payload_bits[-1])


class TransportFormat:
    """The code for one MCS on `elements` resource elements of each of `layers` layers.

    A retransmission has the same elements, and may have fewer layers. `transmission` counts from 0.
    """

    def __init__(self, mcs: int, elements: int, layers: int, limit_bits: float = np.inf) -> None:
        sizes = BlockSizes(*(part[mcs] for part in block_sizes(elements * layers)))
        self.bits_per_symbol, self.elements, self.layers = int(sizes.bits_per_symbol), elements, layers
        self.payloads = stream(0, "payload").integers(2, size=(_PAYLOADS, sizes.payload_bits)).astype(np.float32)
        checked = _with_crc(self.payloads.astype(bool), _CRC24A if sizes.payload_bits > 3824 else _CRC16)
        checked = checked.reshape(_PAYLOADS * sizes.blocks, -1)
        if sizes.blocks > 1:
            checked = _with_crc(checked, _CRC24B)
        self._blocks = checked.reshape(_PAYLOADS, sizes.blocks, -1)

        self._lifting, self._payload_columns = int(sizes.lifting), int(_PAYLOAD_COLUMNS[sizes.graph])
        self._fillers = slice(sizes.block_bits, sizes.block_bits + sizes.fillers)
        # Above 640 bits, all blocks of one lifting share a graph.
        like_bits = self._fillers.stop if sizes.block_bits > 640 else sizes.block_bits
        self._graph = _base_graph(int(sizes.graph), int(like_bits))
        padded = np.pad(checked, [(0, 0), (0, int(sizes.fillers))]).reshape(len(checked), -1, self._lifting)
        self._encoded = encode(padded, self._graph).reshape(_PAYLOADS, sizes.blocks, -1)
        self._buffer_bits, self._starts = sizes.circular_buffer(limit_bits)
        self._places = functools.cache(self._places_of)
        self.codewords = self.coded_bits(0, layers)

    def _places_of(self, transmission: int, layers: int) -> np.ndarray:
        """Where each bit that is sent lies among the encoded bits of all code blocks."""
        _, blocks, width = self._encoded.shape
        start = self._starts[REDUNDANCY_VERSIONS[transmission % len(REDUNDANCY_VERSIONS)]]
        # The buffer leaves out the first two columns. Fillers hold places in it, but are skipped.
        nodes = np.roll(np.arange(int(self._buffer_bits)), -start) + 2 * self._lifting
        nodes = nodes[(nodes < self._fillers.start) | (nodes >= self._fillers.stop)]
        lengths = layers * self.bits_per_symbol * ((self.elements + np.arange(blocks)) // blocks)
        reads = [np.resize(nodes, (self.bits_per_symbol, length // self.bits_per_symbol)).T for length in lengths]
        return np.concatenate([read.ravel() + block * width for block, read in enumerate(reads)], dtype=np.int32)

    def coded_bits(self, transmission: int, layers: int) -> np.ndarray:
        """The bits of one transmission, in the order sent, [payload, bit]."""
        return self._encoded.reshape(_PAYLOADS, -1)[:, self._places(transmission, layers)]

    def soft_bits(self, llrs: np.ndarray, transmission: int, layers: int) -> np.ndarray:
        """Log P(0)/P(1) of `coded_bits` -> the same for the encoded bits, [block, bit]. Transmissions add up."""
        summed = np.bincount(self._places(transmission, layers), llrs, self._encoded[0].size)
        return summed.astype(np.float32).reshape(self._encoded.shape[1:])

    def decodes(self, soft_bits: np.ndarray, payload: int) -> bool:
        """Whether `soft_bits` decode to this payload."""
        # Checks whose parity bits were never sent add nothing.
        heard = np.flatnonzero(soft_bits.any(axis=0)).max(initial=0) // self._lifting + 1
        columns = max(heard, self._payload_columns + 4)
        ratios = np.exp(np.clip(soft_bits[:, : columns * self._lifting], -_MAX_LLR, _MAX_LLR))
        ratios[:, self._fillers] = np.exp(_MAX_LLR)
        starts = self._graph.starts[: columns - self._payload_columns + 1]
        graph = Graph(starts, self._graph.columns[: starts[-1]], self._graph.shifts[: starts[-1]])
        blocks = zip(ratios.reshape(len(ratios), columns, -1), self._blocks[payload], strict=True)
        return all(decodes(*block, graph) for block in blocks)

    def delivers(self, llrs: np.ndarray, payload: int) -> bool:
        """Whether log P(0)/P(1) for the bits of `codewords[payload]` decode to that payload."""
        return self.decodes(self.soft_bits(llrs, 0, self.layers), payload)


transport_format = functools.lru_cache(maxsize=256)(TransportFormat)


@functools.cache
def _base_graph(graph: int, block_bits: int) -> Graph:
    from sionna.phy.fec.ldpc import LDPC5GEncoder

    encoder = LDPC5GEncoder(block_bits, 2 * block_bits, bg=f"bg{graph + 1}")
    first_checks = encoder.pcm[:: encoder.z]
    return Graph(first_checks.indptr, *np.divmod(first_checks.indices, encoder.z))


def _with_crc(bits: np.ndarray, polynomial: int) -> np.ndarray:
    """[block, bit] -> the same, followed by its parity bits."""
    length = polynomial.bit_length() - 1
    remainders = np.array([_remainder(row, polynomial, length) for row in bits])
    return np.hstack([bits, (remainders[:, None] >> np.arange(length)[::-1] & 1).astype(bool)])


@compiled()
def _remainder(bits: np.ndarray, polynomial: int, length: int) -> int:
    register = 0
    for bit in bits:
        register = register << 1 ^ int(bit) << length
        if register >> length:
            register ^= polynomial
    return register
