"""A Sionna channel model object, or anything with its interface, as a repeatable source of downlink paths."""

import copy
import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

from csiloop.components import CsiloopError

from ..core.runtime import load_keras

_WAY_IN = "store its output with csiloop.sim.import_channels instead"


class SionnaModel:
    """A copy of `model(batch_size, num_time_steps, sampling_frequency) -> (a, tau)` as it was when it was given.

    Its text holds a digest of the model's state and output, so it tells studies apart and can key a cache.
    `keys` are the scenario keys that the model fixes. `most_users` is None unless it always gives the same number.
    A model is `redrawable` if each seed gives other users; any other model gives all its users in one call.
    """

    def __init__(self, model: Any) -> None:
        load_keras()
        if not getattr(model, "_set_topology_called", True):
            raise CsiloopError("call set_topology on the model first: the UEs of its topology are the study's users")
        # System-level models keep their settings in a scenario, and CDL and TDL keep them in private attributes.
        state = getattr(model, "_scenario", model)
        if getattr(state, "_direction", "downlink") != "downlink":
            raise CsiloopError('the model must be made with direction="downlink"')
        try:
            self._model, pickled = copy.deepcopy(model), cloudpickle.dumps(getattr(model, "__dict__", None))
        except Exception as error:
            raise CsiloopError(f"the model cannot be copied ({_one_line(error)}); {_WAY_IN}") from error

        used = copy.deepcopy(model)
        (first, delays_s), (again, _) = (_call(used, 0, 2, 2, 1e3) for _ in range(2))
        (fresh, _), (other, _), (more, _) = (
            _call(copy.deepcopy(model), seed, batch_size, 2, 1e3) for seed, batch_size in ((0, 2), (1, 2), (0, 3))
        )
        if not np.array_equal(first, fresh):
            raise CsiloopError(f"the model's draws cannot be repeated; draw from sionna.phy.config, or {_WAY_IN}")
        self.most_users = len(first) if len(more) == len(first) else None
        self.redrawable = not self.most_users and np.array_equal(first, again) and not np.array_equal(first, other)
        self.receivers = max(1, len(more) - len(first))

        self.keys: dict[str, float] = {"ue.antennas": first.shape[2], "gnb.panel.ports": first.shape[3]}
        self._port_order: slice | np.ndarray = slice(None)
        if (array := getattr(state, "bs_array", getattr(state, "_tx_array", None))) is not None:
            self._port_order, panel = _read_panel(array)
            self.keys = {"ue.antennas": first.shape[2]} | panel
        if hasattr(state, "_carrier_frequency"):
            self.keys["carrier.downlink_ghz"] = round(float(state._carrier_frequency) / 1e9, 5)
        digest = hashlib.sha256(pickled + first.tobytes() + delays_s.tobytes()).hexdigest()[:16]
        self._text = f"Python object {getattr(model, '__name__', type(model).__name__)} {digest}"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SionnaModel) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def draw(self, seed: int, batch_size: int, snapshots: int, period_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Gains [user, time, rx, port, path] in csiloop's port order, and delays [user, path]."""
        gains, delays_s = _call(copy.deepcopy(self._model), seed, batch_size, snapshots, 1 / period_s)
        if gains.shape[1] != snapshots:
            raise CsiloopError(f"channel.model gives {gains.shape[1]} time steps, and channel.slots is {snapshots}")
        return gains[:, :, :, self._port_order], delays_s


def _call(model: Any, seed: int, batch_size: int, steps: int, rate_hz: float) -> tuple[np.ndarray, np.ndarray]:
    """The model's output as gains [user, time, rx, port, path] and delays [user, path]. Each receiver is a user."""
    try:
        with _seeded(seed):
            gains, delays_s = map(np.asarray, model(batch_size, steps, rate_hz)[:2])
    except Exception as error:
        raise CsiloopError(f"model({batch_size}, {steps}, {rate_hz:g}) failed: {_one_line(error)}") from error
    if gains.ndim != 7 or delays_s.shape != tuple(gains.shape[axis] for axis in (0, 1, 3, 5)):
        raise CsiloopError(
            "the model must give a [batch, rx, rx_ant, tx, tx_ant, path, time] and tau [batch, rx, tx, path], "
            f"not {list(gains.shape)} and {list(delays_s.shape)}; {_WAY_IN}"
        )
    if gains.shape[3] != 1:
        raise CsiloopError(f"the model has {gains.shape[3]} transmitters, and a study has one gNB")
    gains = np.moveaxis(gains[:, :, :, 0], -1, 2)
    gains = gains.reshape(-1, *gains.shape[2:]).astype(np.complex64)
    if not (np.isfinite(gains).all() and np.isfinite(delays_s).all() and gains.any(axis=(1, 2, 3, 4)).all()):
        raise CsiloopError(f"the model gives an all-zero or NaN user; {_WAY_IN}, which leaves those out")
    # Sionna parks unused paths at about one second.
    return gains, delays_s.reshape(len(gains), -1).astype(float) * gains.any(axis=(1, 2, 3))


def _read_panel(array: Any) -> tuple[np.ndarray, dict[str, float]]:
    """A `PanelArray`'s elements in csiloop's port order, and its size. Sionna numbers them panel by panel."""
    _, across, up = np.asarray(array.ant_pos).T.round(6)
    second = ~np.isin(np.arange(len(up)), array.ant_ind_pol1)
    sizes = {"gnb.rows": up, "gnb.columns": across, "gnb.polarizations": second}
    return np.lexsort((-up, across, second)), {key: len(set(values)) for key, values in sizes.items()}


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators of Sionna, TensorFlow, NumPy and Python, and then lets each go on as before."""
    import tensorflow as tf
    from sionna.phy import config

    generators: tuple[Any, ...] = (config.py_rng, random)
    states = [generator.getstate() for generator in generators]
    sionna_tf, sionna_np = config.tf_rng.state.numpy(), config.np_rng.bit_generator.state
    # TensorFlow's own state cannot be read, so it goes on from a seed that it draws now.
    numpy_state, next_seed = np.random.get_state(), int(tf.random.uniform((), 0, 2**31 - 1, tf.int32))  # noqa: NPY002
    config.tf_rng.reset_from_seed(seed)
    config.np_rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    for reseed in (config.py_rng.seed, random.seed, np.random.seed, tf.random.set_seed):
        reseed(seed)
    try:
        yield
    finally:
        config.tf_rng.reset(sionna_tf)
        config.np_rng.bit_generator.state = sionna_np
        np.random.set_state(numpy_state)  # noqa: NPY002
        tf.random.set_seed(next_seed)
        for generator, state in zip(generators, states, strict=True):
            generator.setstate(state)


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
