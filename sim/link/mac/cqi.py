"""The UE's rank and wideband CQI (TS 38.214 5.2.2.1, table 2), and what the gNB reads from them."""

from collections.abc import Sequence

import numpy as np

from ..phy.bler_tables import bler_table
from ..phy.mmse import hermitian, loaded_inverse, product, sinrs

CQI_BLER = 0.1
# Bits per symbol of CQI 0 to 15. CQI 2 to 15 are the odd MCSs.
_EFFICIENCIES = np.array([0, 2, 2, 2, 4, 4, 4, 6, 6, 6, 6, 6, 8, 8, 8, 8]) * np.array(
    [0, 78, 193, 449, 378, 490, 616, 466, 567, 666, 772, 873, 711, 797, 885, 948]
) / 1024  # fmt: skip
_MCS_OF_CQI = np.array([0, 0, *range(1, 28, 2)])
# CQI 1 is MCS 0's modulation at rate 78 in place of 120, and "out of range" is read as 3 dB below that.
_BELOW_MCS_DB = np.array([3 + 10 * np.log10(120 / 78), 10 * np.log10(120 / 78), *[0] * 14])


def assumed_gains(pilots: np.ndarray, precoders: np.ndarray) -> np.ndarray:
    """WᴴHᴴHW [layer, layer, user, pilot] as the UE estimates it, with the power shared equally among the layers.

    `pilots` is [user, rx, port, pilot], and `precoders` [user, layer, port, pilot] have unit norm.
    """
    effective = (np.moveaxis(pilots, 3, 1) @ precoders.transpose(0, 3, 2, 1)).transpose(2, 3, 0, 1)
    return product(hermitian(effective), effective) / precoders.shape[1]


def cqi_sinr_db(cqi: np.ndarray, symbols: int) -> np.ndarray:
    """The least effective SINR at which a UE sends `cqi` for a block of `symbols`."""
    return (bler_table(symbols).needed_db(CQI_BLER)[_MCS_OF_CQI] - _BELOW_MCS_DB)[cqi]


def report_quality(gains: Sequence[np.ndarray], snr_db: float, elements: int) -> tuple[np.ndarray, np.ndarray]:
    """RI and CQI, both [...], from the `assumed_gains` [layer, layer, ..., pilot] of ranks 1, 2 and so on.

    The UE assumes that it is served alone, and takes the lowest rank with the most bits.
    """
    cqis = []
    for rank, gain in enumerate(gains, 1):
        layer_sinrs = np.concatenate(list(sinrs(loaded_inverse(gain.astype(complex) * 10 ** (snr_db / 10), 1.0))), -1)
        effective_db = bler_table(rank * elements).effective_db(layer_sinrs)[..., _MCS_OF_CQI]
        cqis.append(((effective_db >= cqi_sinr_db(np.arange(16), rank * elements)) * np.arange(16)).max(axis=-1))
    by_rank = np.stack(cqis, axis=-1)
    best = (_EFFICIENCIES[by_rank] * np.arange(1, len(gains) + 1)).argmax(axis=-1)
    return best + 1, np.take_along_axis(by_rank, best[..., None], axis=-1)[..., 0]


def reported_gains(ranks: np.ndarray, cqis: np.ndarray, elements: int) -> np.ndarray:
    """The SNR that the gNB expects for one layer given all the power, [...], from RI and CQI alone."""
    by_rank = np.array([cqi_sinr_db(np.arange(16), rank * elements) for rank in range(1, ranks.max() + 1)])
    return ranks * 10 ** (by_rank[ranks - 1, cqis] / 10)
