"""The contract of a channel predictor."""

from numbers import Real
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ..core import flops
from ..core.arrays import Array, to_numpy
from ..core.catalog import MOST_AHEAD
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.layer import Component
from ..core.numpy_call import numpy_call
from .alignment import alignment_flops, phase_and_timing, timing_prior
from .realignment import realignment_flops, residual_ramps

# A new estimate's magnitudes are matched with those of this many earlier ones.
_MATCHED_AGES = 3


class PredictorState(NamedTuple):
    """What a UE remembers. The first axis of every array is the batch, and no shape changes from step to step.

    `history` is complex64 [batch, age, rx, port, pilot]: the newest estimate first, and the others turned to its phase
    and timing. `noise_var` is [batch, age]. `filled` [batch] says how many estimates there have been, up to the window;
    the other ages repeat the oldest. `model` is what `fit` returned.
    """

    history: np.ndarray
    noise_var: np.ndarray
    filled: np.ndarray
    model: Any = ()


class Predictor(Component):
    """Turns a UE's estimates [batch, rx, port, pilot], one for each report, into the channel of a later time.

    Time is counted in report periods from the newest estimate, and `ahead=0` only removes noise. The result has the
    phase and timing of the newest estimate. Without `rx_antennas`, any number of UE antennas is taken.

    A subclass defines `predict`, and `fit` if some work is the same for every time ahead.
    """

    # How many estimates the history holds.
    window: int = 8

    def __init__(self, panel: Panel, frequencies: int, ahead: float = 1, rx_antennas: int | None = None) -> None:
        super().__init__(panel)
        self.frequencies = self.whole_number("frequencies", frequencies)
        self.rx_antennas = None if rx_antennas is None else self.whole_number("rx_antennas", rx_antennas)
        self.ahead = checked_ahead(ahead)
        self._beam_matrix = Panel(panel.rows, panel.columns).beam_matrix()
        # The work is done in NumPy, which only JAX can call from compiled code.
        self.supports_jit = keras.backend.backend() == "jax"

    def predict(self, state: PredictorState, ahead: float) -> np.ndarray:
        """The channel `ahead` report periods after `state.history[:, 0]`: [batch, rx, port, pilot]."""
        raise CsiloopError(f"{type(self).__name__} needs a method predict(state, ahead)")

    def fit(self, state: PredictorState) -> PredictorState:
        """Called once for each estimate, when it has joined the history. It returns the state with a new `model`.

        A model is a NamedTuple of arrays whose first axis is the batch. The one given is the last step's, or ().
        """
        return state

    def step(
        self, estimate: Array, state: PredictorState | None = None, noise_var: Array = 0.0
    ) -> tuple[np.ndarray, PredictorState]:
        """The channel `self.ahead` periods after `estimate`, and the state for the next. The first state is None.

        `noise_var` is the variance of the noise in each entry of the estimate: a number, or [batch].
        """
        estimate = self._checked_estimate(estimate)
        variances = self.checked_noise_var(noise_var, estimate, "estimate")
        state = self._remember(estimate, np.broadcast_to(variances, len(estimate)), state)
        if len(estimate):
            state = self.fit(state)
            if not isinstance(state, PredictorState):
                raise CsiloopError(f"{type(self).__name__}.fit should return state._replace(model=...)")
        return self.at(state, self.ahead), state

    def at(self, state: PredictorState, ahead: float) -> np.ndarray:
        """The channel `ahead` report periods after the last step's estimate: complex64 [batch, rx, port, pilot]."""
        self._check_state(state)
        ahead, newest = checked_ahead(ahead), state.history[:, 0]
        if not len(newest):
            return newest
        later = np.array(to_numpy(self.predict(state, ahead)), np.complex64)
        self.check_result(later, batch=len(newest), rx=newest.shape[1], port=self.panel.ports, pilot=self.frequencies)
        return later

    def call(self, estimates: Array, noise_var: Array = 0.0) -> Array:
        """The last step's result for a series of estimates [batch, report, rx, port, pilot], oldest first."""

        def last_step(estimates: np.ndarray, noise_var: np.ndarray) -> np.ndarray:
            state = None
            for estimate in estimates.swapaxes(0, 1):
                later, state = self.step(estimate, state, noise_var)
            return later

        declared = self.compute_output_spec(estimates)
        return numpy_call(last_step, declared, ops.cast(estimates, "complex64"), noise_var)

    def compute_output_spec(self, estimates: Array, noise_var: Array = 0.0) -> Any:
        """Checks the input of `call`, and declares its result."""
        self.check_shape("estimates", estimates, batch=None, report=None, **self._axes)
        if estimates.shape[1] == 0:
            raise CsiloopError(f"{type(self).__name__} needs at least one estimate")
        return keras.KerasTensor((estimates.shape[0], *estimates.shape[2:]), "complex64")

    def history_flops(self, estimate: np.ndarray) -> float:
        """The real operations that align one estimate and a full history, without the prediction that it meets."""
        sizes = estimate.shape[1] * self.panel.polarizations, len(self._beam_matrix), self.frequencies
        turning = (flops.UNIT_NORM + 2 * flops.PRODUCT) * self.window * estimate[0].size
        return alignment_flops(*sizes, _MATCHED_AGES) + realignment_flops(*sizes, self.window) + turning

    @property
    def _axes(self) -> dict[str, int | None]:
        return {"rx_antennas": self.rx_antennas, "port": self.panel.ports, "pilot": self.frequencies}

    def _remember(self, estimate: np.ndarray, noise_var: np.ndarray, state: PredictorState | None) -> PredictorState:
        if state is None:
            window = self.whole_number("window", self.window)
            history, variances = (np.repeat(x[:, None], window, axis=1) for x in (estimate, noise_var))
            return PredictorState(history, variances, np.ones(len(estimate), np.int64))
        self._check_state(state)
        if (shape := state.history[:, 0].shape) != estimate.shape:
            raise CsiloopError(f"the state is of estimates {list(shape)}, and this one is {list(estimate.shape)}")
        if not len(estimate):
            return state
        variances = np.concatenate([noise_var[:, None], state.noise_var[:, :-1]], axis=1)
        after = PredictorState(np.empty_like(state.history), variances, np.minimum(state.filled + 1, self.window))
        after.history[:, 0] = estimate
        prior = timing_prior(estimate, state.history[:, :_MATCHED_AGES], self._beam_matrix)
        turns = phase_and_timing(estimate, self.at(state, 1), prior)
        for user, (history, count) in enumerate(zip(after.history, after.filled, strict=True)):
            np.multiply(state.history[user, : count - 1], turns[user], out=history[1:count])
            estimates, relative_noise, _ = normalized(after, user)
            by_stream = estimates.reshape(count, -1, len(self._beam_matrix), self.frequencies)
            history[1:count] *= residual_ramps(by_stream, relative_noise, self._beam_matrix)[1:, None, None]
            history[count:] = history[count - 1]
        return after._replace(model=state.model)

    def _checked_estimate(self, estimate: Array) -> np.ndarray:
        estimate = to_numpy(estimate).astype(np.complex64, copy=False)
        self.check_shape("estimates", estimate, batch=None, **self._axes)
        if not estimate.shape[1]:
            raise CsiloopError(f"{type(self).__name__} needs an estimate of at least one UE antenna")
        if not np.isfinite(estimate).all():
            raise CsiloopError(f"{type(self).__name__} was given an estimate with NaN or infinite values")
        return estimate

    def _check_state(self, state: Any) -> None:
        if not isinstance(state, PredictorState):
            raise CsiloopError(
                f"{type(self).__name__} takes the state from its last step, not a {type(state).__name__}"
            )
        self.check_shape("a history", state.history, batch=None, age=self.window, **self._axes)


def normalized(state: PredictorState, user: int) -> tuple[np.ndarray, float, float]:
    """One user's estimates so far [age, rx, port, pilot] at a mean power of 1, their noise variance, and the scale."""
    estimates = state.history[user, : state.filled[user]]
    # Double precision holds the square of any channel, however weak or strong.
    parts = estimates.reshape(-1).view(np.float32).astype(float)
    scale = max(float(np.sqrt(parts @ parts / estimates.size)), 1e-37)
    noise_var = float(state.noise_var[user, : len(estimates)].mean())
    return estimates * np.float32(1 / scale), min(noise_var / scale**2, 1e6), scale


def checked_ahead(ahead: Any) -> float:
    if isinstance(ahead, bool) or not isinstance(ahead, Real) or not 0 <= float(ahead) <= MOST_AHEAD:
        raise CsiloopError(f"ahead is a number of report periods from 0 to {MOST_AHEAD:,}, not {ahead!r}")
    return float(ahead)
