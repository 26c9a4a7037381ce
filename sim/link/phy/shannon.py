"""Shannon's rate on AWGN, and its inverse."""

import numpy as np


def shannon_rate(sinr: np.ndarray) -> np.ndarray:
    """Linear SINR -> bits per resource element."""
    return np.log2(1 + sinr)


def shannon_sinr_db(rate: np.ndarray) -> np.ndarray:
    """Bits per resource element -> the SINR that they need. A rate of zero gives -90 dB."""
    return 10 * np.log10(np.maximum(2**rate - 1, 1e-9))
