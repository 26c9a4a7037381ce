"""Scores of an estimate against the truth, one value per sample. Both are complex [batch, stream, port, frequency].

NumPy arrays give NumPy arrays. If either argument is a tensor, so is the score, and its gradient is finite.
`MetricLoss` makes a loss for `keras.Model.compile` from any of them.
"""

import numpy as np

from .core.arrays import Array, cast, constant, like, namespace, power, rms, scaled
from .core.errors import CsiloopError

# Far below any power that matters in a sample of unit mean power, and its square is still a normal float32.
_TINY = 1e-18


def squared_error_ratio(estimate: Array, truth: Array) -> Array:
    """‖estimate − truth‖² / ‖truth‖², [batch]."""
    estimate, truth = _pair(estimate, truth)
    xp, factor = namespace(truth), 1 / rms(constant(truth))
    error = xp.mean(power(scaled(estimate - truth, factor)), axis=(1, 2, 3))
    # The divisor is 1, and carries the gradient with respect to the truth's scale.
    return error.astype(float) if xp is np else error / xp.square(rms(scaled(truth, factor))[:, 0, 0, 0])


def nmse_db(estimate: Array, truth: Array) -> Array:
    """10·log10 of the mean over the batch of `squared_error_ratio`: one number."""
    ratios = squared_error_ratio(estimate, truth)
    if (xp := namespace(ratios)) is not np:
        return 10 * xp.log10(xp.mean(ratios) + _TINY)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(ratios.mean()))


def squared_cosines(estimate: Array, truth: Array) -> Array:
    """|êᴴe|² / (‖ê‖²‖e‖²) over the ports, [batch, stream, frequency]. A zero vector scores 0."""
    estimate, truth = (scaled(x, 1 / rms(constant(x))) for x in _pair(estimate, truth))
    xp = namespace(truth)
    inner = power(xp.sum(xp.conj(estimate) * truth, axis=-2))
    if xp is np:
        norms = power(estimate).sum(axis=-2, dtype=float) * power(truth).sum(axis=-2, dtype=float)
    else:
        norms = xp.sum(power(estimate), axis=-2) * xp.sum(power(truth), axis=-2) + _TINY
    return xp.minimum(inner / xp.where(norms > 0, norms, 1.0), 1.0)


def gcs(estimate: Array, truth: Array) -> Array:
    """Generalised cosine similarity, averaged over streams and frequencies, [batch]."""
    squares = squared_cosines(estimate, truth)
    xp = namespace(squares)
    # The root has an infinite slope at 0.
    return xp.mean(xp.sqrt(squares if xp is np else squares + _TINY), axis=(1, 2))


def sgcs(estimate: Array, truth: Array) -> Array:
    """Squared generalised cosine similarity, averaged over streams and frequencies, [batch]."""
    squares = squared_cosines(estimate, truth)
    return namespace(squares).mean(squares, axis=(1, 2))


def rho(estimate: Array, truth: Array) -> Array:
    """CsiNet's ρ (Wen, Shih and Jin, 2018) of two channels [batch, rx, port, subcarrier] -> [batch].

    It is |ĥᴴh| / (‖ĥ‖‖h‖) of each subcarrier's channel vector, not squared, averaged with equal weights over the
    subcarriers. As in the authors' code, `truth` is the whole channel, with no delay taps cut off. Their UE has one
    antenna; further ones are scored separately and averaged.

    The formula is that of `gcs`, and the vectors differ. A study's GCS compares the eigenvectors of each subband, which
    average over its subcarriers and the UE's antennas and so hide errors that ρ counts.
    """
    return gcs(estimate, truth)


def _pair(estimate: Array, truth: Array) -> tuple[Array, Array]:
    """Both as arrays, or both as complex64 tensors."""
    pair = [np.asarray(x) if isinstance(x, list | tuple) else x for x in (estimate, truth)]
    shapes = [tuple(x.shape) for x in pair]
    # A traced tensor's unknown sizes fit any.
    differ = any(None not in sizes and sizes[0] != sizes[1] for sizes in zip(*shapes, strict=False))
    if differ or {len(shape) for shape in shapes} != {4}:
        raise CsiloopError(
            f"scores compare two [batch, stream, port, frequency] arrays, not {shapes[0]} and {shapes[1]}"
        )
    if tensors := [x for x in pair if namespace(x) is not np]:
        if not any("complex" in str(x.dtype) for x in pair):
            raise CsiloopError(
                "scores compare complex tensors; Keras gives a plain loss function only their real parts, "
                "so compile with loss=csiloop.components.MetricLoss(score)"
            )
        pair = [like(cast(x, "complex64"), tensors[0]) for x in pair]
    return pair[0], pair[1]
