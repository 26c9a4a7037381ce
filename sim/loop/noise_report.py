"""The field in which a UE reports its noise variance, for an upsampler that reads it.

Like NR's SINR report it has 7 bits. It holds the SNR in whole dB, and its top code means no noise.
"""

import numpy as np

NOISE_BITS = 7
_LOWEST_SNR_DB = -50
_NO_NOISE = 2**NOISE_BITS - 1


def encode_noise_var(noise_var: np.ndarray) -> np.ndarray:
    """Variances against a channel of unit power, [user] -> codes [user]."""
    with np.errstate(divide="ignore"):
        snr_db = -10 * np.log10(noise_var)
    return np.clip(np.round(snr_db) - _LOWEST_SNR_DB, 0, _NO_NOISE).astype(np.uint8)


def decode_noise_var(code: np.ndarray) -> np.ndarray:
    snr_db = code.astype(float) + _LOWEST_SNR_DB
    return np.where(code == _NO_NOISE, 0, 10 ** (-snr_db / 10)).astype(np.float32)
