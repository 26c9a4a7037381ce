"""A precoder of the user's own (docs/how-to/your-models.md)."""

import inspect
from typing import Any

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.factory import import_path

from ...core.seeding import complex_normal, stream
from ...core.user_functions import user_function

# Above the rounding of single precision, and far below what would show in a result.
_POWER_TOLERANCE = 1e-3


def own_precoders(precoder: Any, channels: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Calls it on `channels` [batch, user, mode, port] and `ranks` [batch, user], and checks what it returns.

    That is [batch, user, layer, port], in which the layers beyond a user's rank are then set to zero.
    """
    function = user_function("precoder", precoder)
    label = import_path(precoder if isinstance(precoder, str) or hasattr(precoder, "__name__") else type(precoder))
    try:
        inspect.signature(function).bind(channels, ranks)
    except TypeError as error:
        raise CsiloopError(f"the precoder {label} must take two arguments, channels and ranks") from error
    shape = (*ranks.shape, int(ranks.max()), channels.shape[-1])
    returned = np.asarray(function(channels.copy(), ranks.copy()))
    if returned.shape != shape or returned.dtype.kind not in "iufc":
        raise CsiloopError(
            f"the precoder {label} should return numbers of shape [batch, user, layer, port] = {shape},"
            f" not {returned.dtype} of shape {returned.shape}"
        )
    precoders = np.where((np.arange(shape[2]) < ranks[..., None])[..., None], returned, 0)
    if not np.isfinite(precoders).all():
        raise CsiloopError(f"the precoder {label} returned a value that is not finite")
    if (power := (np.abs(precoders.astype(complex)) ** 2).sum(axis=(1, 2, 3)).max()) > 1 + _POWER_TOLERANCE:
        raise CsiloopError(f"the precoder {label} sends a power of {power:.4g} over all its layers; the limit is 1")
    return precoders.astype(np.complex64)


def precoder_probe(precoder: Any, users: int, ports: int) -> list[float]:
    """A few numbers that change when the precoder does, however it reads its weights."""
    rng = stream(0, "probe")
    channels = complex_normal(rng, (16, min(users, 2), 1, ports))
    precoders = own_precoders(precoder, channels, np.ones(channels.shape[:2], int))
    return np.vecdot(complex_normal(rng, precoders.shape), precoders).real.ravel().tolist()
