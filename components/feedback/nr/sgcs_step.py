"""The inner loops of the enhanced Type II search, in Numba.

The last axis of every array runs over candidates, so that each innermost loop is long and contiguous. `terms` are
[Doppler term, 2L, subband, candidate], precoders are [2L, interval, subband, candidate], and `phasors` turn each
Doppler term in each interval, [Doppler term, interval, candidate].
"""

import numpy as np

from ...core.compiled import compiled
from .beams import TINY


@compiled(error_model="numpy")
def doppler_terms(precoders: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    """The terms that come nearest to `precoders`."""
    beams, intervals, subbands, candidates = precoders.shape
    terms = np.zeros((len(phasors), beams, subbands, candidates), np.complex64)
    back = np.empty(candidates, np.complex64)
    for term in range(len(phasors)):
        for interval in range(intervals):
            for c in range(candidates):
                back[c] = phasors[term, interval, c].conjugate() * np.float32(1 / intervals)
            for beam in range(beams):
                for subband in range(subbands):
                    for c in range(candidates):
                        terms[term, beam, subband, c] += precoders[beam, interval, subband, c] * back[c]
    return terms


@compiled(error_model="numpy")
def sgcs_step(terms: np.ndarray, phasors: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's SGCS summed over intervals and subbands, and its terms after one gradient step on that sum."""
    beams, intervals, subbands, candidates = wanted.shape
    current = np.zeros(wanted.shape, np.complex64)
    gain = np.zeros((intervals, subbands, candidates), np.complex64)
    norm = np.zeros((intervals, subbands, candidates), np.float32)
    score, total = np.zeros(candidates, np.float32), np.zeros(candidates, np.float32)
    for s in range(intervals):
        for t in range(subbands):
            for beam in range(beams):
                for term in range(len(terms)):
                    for c in range(candidates):
                        current[beam, s, t, c] += terms[term, beam, t, c] * phasors[term, s, c]
                for c in range(candidates):
                    value = current[beam, s, t, c]
                    norm[s, t, c] += value.real * value.real + value.imag * value.imag
                    gain[s, t, c] += value * wanted[beam, s, t, c].conjugate()
            for c in range(candidates):
                norm[s, t, c] += TINY
                inner = gain[s, t, c]
                score[c] += (inner.real * inner.real + inner.imag * inner.imag) / norm[s, t, c]
                total[c] += norm[s, t, c]
    own, pull = np.empty(candidates, np.float32), np.empty(candidates, np.complex64)
    for s in range(intervals):
        for t in range(subbands):
            for c in range(candidates):
                real, imag = gain[s, t, c].real / norm[s, t, c], gain[s, t, c].imag / norm[s, t, c]
                weight = real * real + imag * imag
                # The step is shortened in subbands whose precoder is so small that it would overshoot.
                step = np.float32(1) / max(score[c] / total[c] + TINY, weight * np.float32(0.5))
                own[c], pull[c] = np.float32(1) - step * weight, complex(step * real, step * imag)
            for beam in range(beams):
                for c in range(candidates):
                    current[beam, s, t, c] = current[beam, s, t, c] * own[c] + wanted[beam, s, t, c] * pull[c]
    return score, doppler_terms(current, phasors)
