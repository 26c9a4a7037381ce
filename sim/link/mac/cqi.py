"""The UE's rank, wideband CQI and subband CQI (TS 38.214 5.2.2.1, table 2), and what the gNB reads from them."""

from collections.abc import Sequence

import numpy as np

from ..phy.bler_tables import bler_table, effective_sinr_db
from ..phy.mmse import hermitian, loaded_inverse, product, sinrs

CQI_BLER = 0.1
# What a layer's gain loses against rank 1 at each rank, since each further eigenmode is weaker. Index 0 is unused.
RANK_LOSS_DB = np.array([0, 0, 2.1, 5.0, 7.8])
# Bits per symbol of CQI 0 to 15. CQI 2 to 15 are the odd MCSs.
_EFFICIENCIES = np.array([0, 2, 2, 2, 4, 4, 4, 6, 6, 6, 6, 6, 8, 8, 8, 8]) * np.array(
    [0, 78, 193, 449, 378, 490, 616, 466, 567, 666, 772, 873, 711, 797, 885, 948]
) / 1024  # fmt: skip
_MCS_OF_CQI = np.array([0, 0, *range(1, 28, 2)])
# CQI 1 is MCS 0's modulation at rate 78 in place of 120, and "out of range" is read as 3 dB below that.
_BELOW_MCS_DB = np.array([3 + 10 * np.log10(120 / 78), 10 * np.log10(120 / 78), *[0] * 14])
# A subband's two bits say that it is 0, 1, 2 or more steps above the wideband CQI, or below it (Table 5.2.2.1-1).
_SUBBAND_OFFSETS = (-1, 2)
# A CQI says that the SINR lies within a step of 2 dB above its threshold.
_HALF_STEP_DB = 1.0
# A typical precoder gets this share of the array gain. The CQI has room to either side of SINRs in the middle range.
_ARRAY_SHARE, _MIDDLE_DB = 0.4, (5, 17)


def assumed_gains(pilots: np.ndarray, precoders: np.ndarray) -> np.ndarray:
    """WᴴHᴴHW [layer, layer, user, pilot] as the UE estimates it, with the power shared equally among the layers.

    `pilots` is [user, rx, port, pilot], and `precoders` [user, layer, port, pilot] have unit norm.
    """
    effective = (np.moveaxis(pilots, 3, 1) @ precoders.transpose(0, 3, 2, 1)).transpose(2, 3, 0, 1)
    return product(hermitian(effective), effective) / precoders.shape[1]


def cqi_sinr_db(symbols: int) -> np.ndarray:
    """The least effective SINR at which a UE sends each CQI for a block of `symbols`, [cqi]."""
    return bler_table(symbols).needed_db(CQI_BLER)[_MCS_OF_CQI] - _BELOW_MCS_DB


def power_offsets_db(sinr_db: np.ndarray, ranks: np.ndarray, ports: int, rx_antennas: int) -> np.ndarray:
    """How much less power than the PDSCH's a UE is told to assume for its CQI, as by `powerControlOffset`.

    It keeps the CQI within its range, and follows from the long-term `sinr_db` that the UE reports for mobility.
    """
    typical_db = sinr_db + 10 * np.log10(max(_ARRAY_SHARE * ports, 1) * rx_antennas**0.5 / ranks) - RANK_LOSS_DB[ranks]
    return np.round(typical_db - np.clip(typical_db, *_MIDDLE_DB))


def choose_rank(gains: Sequence[np.ndarray], sinr_db: np.ndarray, elements: int, allowed: np.ndarray) -> np.ndarray:
    """RI [user]: the lowest rank with the most bits, up to `allowed` [user], for a UE that is served alone.

    `gains` are the `assumed_gains` [layer, layer, user, pilot] of ranks 1, 2 and so on, and `sinr_db` is [user].
    """
    if allowed.max() == 1:
        return np.ones_like(allowed)
    bits = [
        _EFFICIENCIES[_cqi(_layer_sinrs(gain, sinr_db), rank * elements)] * rank * (rank <= allowed)
        for rank, gain in enumerate(gains[: allowed.max()], 1)
    ]
    return np.argmax(bits, axis=0) + 1


def measure_cqis(gain: np.ndarray, sinr_db: np.ndarray, elements: int, pilots: np.ndarray) -> np.ndarray:
    """The wideband CQI plus each subband's difference from it, [user, subband], for one rank's `assumed_gains`.

    `pilots` [subband, pilot] says which pilots lie in each subband. A subband without any has the wideband CQI.
    """
    by_pilot, symbols, sounded = _layer_sinrs(gain, sinr_db), len(gain) * elements, pilots.any(axis=1)
    wideband = _cqi(by_pilot, symbols)[:, None]
    # Each subband's pilots come first in its row, and other subbands' fill it up without counting.
    order = np.argsort(~pilots[sounded], axis=1, kind="stable")[:, : pilots.sum(axis=1).max()]
    inside = np.take_along_axis(pilots[sounded], order, axis=1)
    by_subband = _cqi(np.where(inside[..., None], by_pilot[:, order], np.float32("nan")), symbols)
    offsets = np.zeros((len(sinr_db), len(pilots)), int)
    offsets[:, sounded] = np.clip(by_subband - wideband, *_SUBBAND_OFFSETS)
    return wideband + offsets


def reported_gains_db(ranks: np.ndarray, cqis: np.ndarray, elements: int) -> np.ndarray:
    """The SNR that the gNB reads for one layer with all the power: `ranks` [...] and `cqis` [..., subband]."""
    thresholds_db = np.array([cqi_sinr_db(rank * elements) for rank in range(1, ranks.max() + 1)])
    return thresholds_db[ranks[..., None] - 1, cqis] + _HALF_STEP_DB + 10 * np.log10(ranks[..., None])


def _layer_sinrs(gain: np.ndarray, sinr_db: np.ndarray) -> np.ndarray:
    """[user, pilot, layer] under an MMSE receiver."""
    return sinrs(loaded_inverse(gain * 10 ** (sinr_db[:, None] / 10), 1.0)).astype(np.float32).transpose(1, 2, 0)


def _cqi(sinrs: np.ndarray, symbols: int) -> np.ndarray:
    """The highest CQI that SINRs [..., pilot, layer] support, [...]."""
    effective_db = effective_sinr_db(sinrs.reshape(*sinrs.shape[:-2], -1), bler_table(symbols).betas[_MCS_OF_CQI])
    return ((effective_db >= cqi_sinr_db(symbols)) * np.arange(len(_EFFICIENCIES))).max(axis=-1)
