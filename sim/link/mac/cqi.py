"""The UE's rank, wideband CQI and subband CQI (TS 38.214 5.2.2.1, table 2), and what the gNB reads from them."""

import functools
from collections.abc import Sequence

import numpy as np

from ..kernels import kernel, subroutine
from ..phy.bler_tables import bler_table, eesm_db
from ..phy.mmse import lone_sinrs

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
    effective = np.moveaxis(pilots, 3, 1) @ precoders.transpose(0, 3, 2, 1)
    return np.einsum("upri,uprj->ijup", effective.conj(), effective) / precoders.shape[1]


@functools.cache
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
    bits, no_subbands = [], np.zeros((0, gains[0].shape[-1]), bool)
    for rank, gain in enumerate(gains[: allowed.max()], 1):
        wideband, _ = _cqis(gain, sinr_db, elements, no_subbands)
        bits.append(_EFFICIENCIES[wideband] * rank * (rank <= allowed))
    return np.argmax(bits, axis=0) + 1


def measure_cqis(gain: np.ndarray, sinr_db: np.ndarray, elements: int, pilots: np.ndarray) -> np.ndarray:
    """The wideband CQI plus each subband's difference from it, [user, subband], for one rank's `assumed_gains`.

    `pilots` [subband, pilot] says which pilots lie in each subband. A subband without any has the wideband CQI.
    """
    wideband, offsets = _cqis(gain, sinr_db, elements, pilots)
    return wideband[:, None] + offsets


def reported_gains_db(ranks: np.ndarray, cqis: np.ndarray, elements: int) -> np.ndarray:
    """The SNR that the gNB reads for one layer with all the power: `ranks` [...] and `cqis` [..., subband]."""
    thresholds_db = np.array([cqi_sinr_db(rank * elements) for rank in range(1, ranks.max() + 1)])
    return thresholds_db[ranks[..., None] - 1, cqis] + _HALF_STEP_DB + 10 * np.log10(ranks[..., None])


def _cqis(gain: np.ndarray, sinr_db: np.ndarray, elements: int, pilots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wideband CQI [user] under an MMSE receiver, and each subband's difference from it [user, subband]."""
    sinrs, symbols = lone_sinrs(np.ascontiguousarray(gain, np.complex64), 10 ** (sinr_db / 10)), len(gain) * elements
    return _judged(sinrs, pilots, bler_table(symbols).betas[_MCS_OF_CQI], cqi_sinr_db(symbols))


@kernel
def _judged(
    sinrs: np.ndarray, pilots: np.ndarray, betas: np.ndarray, needed_db: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`_cqis` from `sinrs` [user, pilot, layer]. `betas` and `needed_db` are [cqi]."""
    (users, count, rank), subbands = sinrs.shape, len(pilots)
    wideband, offsets = np.zeros(users, np.int64), np.zeros((users, subbands), np.int64)
    inside = np.empty(count * rank, np.float32)
    for user in range(users):
        # Subband -1 is the whole band.
        for subband in range(-1, subbands):
            size = 0
            for pilot in range(count):
                for layer in range(rank if subband < 0 or pilots[subband, pilot] else 0):
                    inside[size] = sinrs[user, pilot, layer]
                    size += 1
            cqi = _highest_cqi(inside[:size], betas, needed_db) if size else wideband[user]
            if subband < 0:
                wideband[user] = cqi
            else:
                offsets[user, subband] = min(max(cqi - wideband[user], _SUBBAND_OFFSETS[0]), _SUBBAND_OFFSETS[1])
    return wideband, offsets


@subroutine
def _highest_cqi(sinrs: np.ndarray, betas: np.ndarray, needed_db: np.ndarray) -> int:
    mean = 0.0
    for element in range(len(sinrs)):
        mean += sinrs[element] / len(sinrs)
    # EESM is never above the mean, which rules out most CQIs at once.
    mean_db, cqi = 10 * np.log10(mean + 1e-30), len(betas) - 1
    while cqi and (mean_db < needed_db[cqi] or eesm_db(sinrs, betas[cqi]) < needed_db[cqi]):
        cqi -= 1
    return cqi
