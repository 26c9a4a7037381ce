"""The UE's search for a Release 15 Type II report, which the standard leaves open.

It scores every combination of a few rotations, scalings of the wideband amplitudes and turns of each subband's
constellation by its exact SGCS. Rounding against the strongest coefficient alone would leave that one's error at zero
and add it to all the others.
"""

import numpy as np

from ...core.arrays import power
from .beams import TINY, first_best
from .type2_report import SUBBAND_AMPLITUDES, WIDEBAND_AMPLITUDES, Type2Format, Type2Pmi

ROTATIONS = 4
GAINS = np.exp2(np.array([-1, 0, 1, 2], np.float32) / 6)
# Turns of the constellation, in eighths of a circle.
TURNS = np.array([-0.6, -0.3, 0, 0.3, 0.6], np.float32)


def search(layout: Type2Format, targets: np.ndarray) -> Type2Pmi:
    """`targets` are unit eigenvectors, [batch, layer, port, subband]."""
    rotations, beams, wanted = layout.selection.shortlist(targets, ROTATIONS)
    strongest, amplitudes = _wideband_trials(wanted)
    angles = np.angle(wanted)
    angles -= np.take_along_axis(angles, strongest[..., None, None], axis=-2)
    *trials, size = amplitudes.shape
    per_beam = (WIDEBAND_AMPLITUDES[amplitudes], *layout.subband_widths(strongest, amplitudes))
    # Each subband of each trial is one case, [2L, case].
    cases = np.broadcast_arrays(np.abs(wanted), angles, *(x[..., None].astype(np.float32) for x in per_beam))
    score, phases, halved = _fit_subbands(*(np.moveaxis(x, -2, 0).reshape(size, -1) for x in cases))

    # The layers share a rotation, and each has its own gain.
    score = score.reshape(*trials, -1).sum(axis=-1)
    report, layer = np.arange(len(targets))[:, None], np.arange(layout.rank)
    rotation = first_best(score.max(axis=0).sum(axis=-1))[:, None]
    best = (first_best(score, axis=0)[report, rotation, layer], report, rotation, layer)
    phases, halved = (np.moveaxis(x.reshape(size, *trials, -1), 0, -2)[best] for x in (phases, halved))
    rotations, beams = (x[report, rotation][:, 0] for x in (rotations, beams))
    return Type2Pmi(rotations, beams, strongest[best[1:]], amplitudes[best], phases, 1 - halved)


def search_flops(layout: Type2Format) -> float:
    """The real operations of one `search`."""
    trials = ROTATIONS * len(GAINS) * len(TURNS)
    # `_fit_subbands` rounds and scores a coefficient in 17 operations, and fits its subband amplitude in 20 more.
    fitting = trials * layout.rank * 2 * layout.selection.count * layout.subbands * (17 + 20 * layout.subband_amplitude)
    return layout.selection.shortlist_flops(layout.rank, layout.subbands, ROTATIONS) + fitting


def _wideband_trials(wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strongest coefficient [batch, rotation, layer], and k^(1) [gain, batch, rotation, layer, 2L]."""
    # Subbands that the beams capture well count for more.
    mean = (np.abs(wanted) * np.sqrt(power(wanted).sum(axis=-2, keepdims=True))).sum(axis=-1)
    strongest = first_best(mean)
    relative = mean / (mean.max(axis=-1, keepdims=True) + TINY) * GAINS.reshape(-1, 1, 1, 1, 1)
    amplitudes = np.searchsorted((WIDEBAND_AMPLITUDES[1:] + WIDEBAND_AMPLITUDES[:-1]) / 2, relative)
    return strongest, np.where(np.arange(mean.shape[-1]) == strongest[..., None], 7, amplitudes)


def _fit_subbands(
    magnitudes: np.ndarray, angles: np.ndarray, levels: np.ndarray, phase_bits: np.ndarray, amplitude_bits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each case's SGCS, its phase indices, and which of its powers are halved. All arguments are [2L, case]."""
    points = np.exp2(phase_bits)
    step = np.float32(2 * np.pi) / points
    turns = TURNS[:, None, None] * np.float32(np.pi / 4)
    phases = np.rint((angles + turns) / step) * (phase_bits > 0)
    errors = angles - phases * step
    real, imag = magnitudes * np.cos(errors), magnitudes * np.sin(errors)
    weights, halved = levels[None], np.zeros(errors.shape, bool)
    if amplitude_bits.any():
        lower, middle = SUBBAND_AMPLITUDES[0], SUBBAND_AMPLITUDES.mean()
        weights = levels * (1 - (1 - middle) * amplitude_bits)[None]
        for _ in range(2):
            gain = (weights * real).sum(axis=1, keepdims=True) / (weights * weights).sum(axis=1, keepdims=True)
            halved = real < gain * (middle * levels)
            halved &= amplitude_bits > 0
            weights = levels * (1 - (1 - lower) * halved)
    score = ((weights * real).sum(axis=1) ** 2 + (weights * imag).sum(axis=1) ** 2) / (weights * weights).sum(axis=1)
    best = first_best(score, axis=0)[None, None]
    phases, halved = (np.take_along_axis(x, best, axis=0)[0] for x in (phases, halved))
    return score.max(axis=0), phases.astype(int) & points.astype(int) - 1, halved
