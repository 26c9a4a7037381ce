"""Transport blocks: their sizes, CRCs and LDPC encoding from Sionna, and the rate matching of TS 38.212 5.4.2.

Sionna's `TBEncoder` gives the same bits, but refuses the lowest code rates because it cannot repeat bits.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...core.runtime import load_keras
from ...core.seeding import stream
from .ldpc import Graph, decodes

MCS_COUNT = 28
# Only this many payloads are encoded for each format. Fresh scrambling makes every transmission's bits independent.
_PAYLOADS = 2
_MAX_LLR = 20


class BlockSizes(NamedTuple):
    """The transport block of each MCS in the 256QAM table, all [mcs]. `block_bits` is one code block with its CRC."""

    bits_per_symbol: np.ndarray
    code_rate: np.ndarray
    payload_bits: np.ndarray
    block_bits: np.ndarray
    blocks: np.ndarray


@functools.cache
def block_sizes(symbols: int) -> BlockSizes:
    """The transport blocks that fit in `symbols` QAM symbols, counted over all layers."""
    load_keras()
    from sionna.phy.nr.utils import calculate_tb_size, decode_mcs_index

    order, rate = decode_mcs_index(np.arange(MCS_COUNT), table_index=2, is_pusch=False)
    coded_bits = symbols * order.numpy().astype(int)
    target = [_quantized_info_bits(bits) for bits in coded_bits * rate.numpy().astype(float)]
    options = {"target_tb_size": np.array(target), "return_cw_length": False, "precision": "double"}
    sizes = calculate_tb_size(order, rate, num_coded_bits=coded_bits, **options)
    return BlockSizes(*(part.numpy() for part in (order, rate, *sizes[:3])))


def _quantized_info_bits(info_bits: float) -> float:
    """Rounds N_info as TS 38.214 5.1.3.2 does, with ties upwards. Sionna 1.2.2 would round them to even."""
    if info_bits <= 3824:
        return info_bits
    step = 2 ** (int(info_bits - 24).bit_length() - 6)
    return 24 + max(3840, step * ((info_bits - 24 + step / 2) // step))


class TransportFormat:
    """The code for one MCS on `elements` resource elements of each of `layers` layers."""

    def __init__(self, mcs: int, elements: int, layers: int) -> None:
        order, rate, payload_bits, block_bits, blocks = (part[mcs].item() for part in block_sizes(elements * layers))
        from sionna.phy.fec.crc import CRCEncoder
        from sionna.phy.fec.ldpc import LDPC5GEncoder

        self.bits_per_symbol = order
        self.payloads = stream(0, "payload").integers(2, size=(_PAYLOADS, payload_bits)).astype(np.float32)
        checked = CRCEncoder("CRC24A" if payload_bits > 3824 else "CRC16")(self.payloads).numpy()
        checked = checked.reshape(_PAYLOADS, blocks, -1)
        if blocks > 1:
            checked = CRCEncoder("CRC24B")(checked).numpy()
        small = payload_bits <= 292 or (payload_bits <= 3824 and rate <= 0.67) or rate <= 0.25
        lengths = layers * order * ((elements + np.arange(blocks)) // blocks)
        buffer = block_bits * (5 if small else 3)
        encoder = LDPC5GEncoder(block_bits, buffer, bg="bg2" if small else "bg1")

        # Where in its block's circular buffer each sent bit comes from, interleaved over the bits of a symbol.
        reads = [np.arange(length).reshape(order, -1).T.ravel() % buffer for length in lengths]
        encoded = encoder(checked).numpy().astype(bool)
        self.codewords = np.concatenate([encoded[:, block, read] for block, read in enumerate(reads)], axis=1)
        self._blocks = checked.astype(bool)

        lifting = encoder.z
        nodes = np.arange(min(buffer, lengths.max())) + 2 * lifting
        nodes[nodes >= block_bits] += encoder.k_ldpc - block_bits
        rows = max(4, nodes[-1] // lifting + 1 - encoder.k_ldpc // lifting)
        first_checks = encoder.pcm[: rows * lifting : lifting]
        self._graph = Graph(first_checks.indptr, *np.divmod(first_checks.indices, lifting))
        self._shape = (blocks, rows + encoder.k_ldpc // lifting, lifting)
        self._nodes = np.concatenate(
            [nodes[read] + block * self._shape[1] * lifting for block, read in enumerate(reads)]
        )
        self._fillers = slice(block_bits, encoder.k_ldpc)

    def delivers(self, llrs: np.ndarray, payload: int) -> bool:
        """Whether log P(0)/P(1) for the bits of `codewords[payload]` decode to that payload."""
        summed = np.bincount(self._nodes, llrs, np.prod(self._shape)).astype(np.float32).reshape(self._shape[0], -1)
        summed[:, self._fillers] = _MAX_LLR
        ratios = np.exp(np.clip(summed, -_MAX_LLR, _MAX_LLR)).reshape(self._shape)
        return all(decodes(*block, self._graph) for block in zip(ratios, self._blocks[payload], strict=True))


transport_format = functools.lru_cache(maxsize=128)(TransportFormat)
