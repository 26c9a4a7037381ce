"""Helpers that take NumPy arrays and Keras tensors alike.

Code written with these helpers runs in NumPy when it is given arrays, which needs no compilation, and in `keras.ops`
when it is given tensors, which is differentiable.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy array, or a tensor of the Keras back end


def namespace(x: Array) -> Any:
    """`numpy` for an array and `keras.ops` for a tensor."""
    if isinstance(x, np.ndarray | np.generic):
        return np
    from keras import ops

    return ops


def to_numpy(x: Array) -> np.ndarray:
    """An array with the values of an array, a tensor or a number."""
    if isinstance(x, np.ndarray | np.generic | list | tuple | int | float | complex):
        return np.asarray(x)
    return namespace(x).convert_to_numpy(x)


def like(value: Array, other: Array) -> Array:
    """`value` as an array if `other` is an array, and as a tensor otherwise."""
    xp = namespace(other)
    return to_numpy(value) if xp is np else xp.convert_to_tensor(value)


def cast(x: Array, dtype: str) -> Array:
    xp = namespace(x)
    return x.astype(dtype, copy=False) if xp is np else xp.cast(x, dtype)


def to_complex(real: Array, imag: Array) -> Array:
    """complex64 from two real parts of one shape."""
    xp = namespace(real)
    if xp is not np:
        return xp.view_as_complex(xp.stack([real, imag], axis=-1))
    out = np.empty(real.shape, np.complex64)
    out.real, out.imag = real, imag
    return out


def phasor(radians: Array) -> Array:
    """exp(j·radians) as complex64."""
    xp = namespace(radians)
    return to_complex(xp.cos(radians), xp.sin(radians))


def delay_phasors(turns: Array, subcarriers: np.ndarray) -> Array:
    """exp(−j2π·turns·k) for each subcarrier k: [...] -> complex64 [..., subcarrier]."""
    xp = namespace(turns)

    def exact(indices: np.ndarray) -> Array:
        # The whole turns drop out exactly, which keeps single precision accurate on a wide band.
        tones, rounded = like(indices.astype(np.float32), turns), xp.round(turns[..., None] * 4096) / 4096
        whole = rounded * tones
        return phasor(cast(-2 * np.pi * (whole - xp.round(whole) + (turns[..., None] - rounded) * tones), "float32"))

    steps = np.unique(np.diff(subcarriers))
    if len(steps) != 1 or len(subcarriers) < 64:
        return exact(subcarriers)
    # On evenly spaced subcarriers, the outer product of a coarse and a fine table is cheaper than a sine per entry.
    coarse, fine = exact(subcarriers[::32]), exact(steps[0] * np.arange(32))
    table = xp.reshape(coarse[..., None] * fine[..., None, :], (-1, *turns.shape[1:], 32 * coarse.shape[-1]))
    return table[..., : len(subcarriers)]


def scaled(x: Array, factor: Array) -> Array:
    """Complex `x` times a real `factor`, which TensorFlow will not promote by itself."""
    return x * (factor if namespace(x) is np else cast(factor, "complex64"))


def power(x: Array) -> Array:
    """|x|², element by element."""
    xp = namespace(x)
    real, imag = xp.real(x), xp.imag(x)
    return real * real + imag * imag


def adjoint(x: Array) -> Array:
    """The conjugate transpose of the last two axes."""
    xp = namespace(x)
    return xp.conj(xp.swapaxes(x, -1, -2))


def constant(x: Array) -> Array:
    """`x`, with no gradient flowing through it."""
    xp = namespace(x)
    return x if xp is np else xp.stop_gradient(x)


def gather(x: Array, indices: Array) -> Array:
    """Entries of the last axis, where an index equal to its length gives zero. `indices` is [n] or [batch, n]."""
    xp = namespace(x)
    x = pad(x, x.shape[-1] + 1)
    if len(indices.shape) == 1:
        return xp.take(x, indices, axis=-1)
    if xp is np:
        return np.stack([sample.take(some, axis=-1) for sample, some in zip(x, indices, strict=True)])
    return xp.take_along_axis(x, indices[(slice(None), *[None] * (len(x.shape) - 2))], axis=-1)


def pad(x: Array, length: int) -> Array:
    """`x` with zeros after it on the last axis."""
    xp = namespace(x)
    if xp is not np:
        return xp.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(0, length - x.shape[-1])])
    out = np.zeros((*x.shape[:-1], length), x.dtype)
    out[..., : x.shape[-1]] = x
    return out


def rms(x: Array) -> Array:
    """Root mean square of each sample: [batch, ...] -> [batch, 1, ...]. An all-zero sample gives 1."""
    xp = namespace(x)
    axes = tuple(range(1, len(x.shape)))
    magnitude = xp.abs(x)
    # Dividing by the peak first keeps the squares of very weak channels from underflowing.
    peak = constant(xp.max(magnitude, axis=axes, keepdims=True))
    silent = cast(peak == 0, "float32")
    peak = peak + silent
    return peak * xp.sqrt(xp.mean(xp.square(magnitude / peak), axis=axes, keepdims=True) + silent)
