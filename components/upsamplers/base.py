"""The contract of an upsampler."""

from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from ..core.arrays import Array, cast, constant, like, namespace, rms, scaled, to_numpy
from ..core.chunks import CHUNK_ENTRIES, in_chunks
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.layer import Component
from ..core.learned import Learned
from ..core.numpy_call import numpy_call
from .srs_memory import SrsHistory, SrsMemory


class Observation(NamedTuple):
    """What the gNB knows, with each link scaled to unit mean power: all NumPy arrays or all tensors.

    `pilots` [batch, rx, port, pilot]; `uplink` [batch, look, port, srs tone]; the noise variances [batch];
    `ssb` [batch, rx, ssb tone], on the pilots' scale and with their noise variance. The looks are the UE's first
    antenna or all of them, unless the upsampler `takes_looks`.
    """

    pilots: Array
    uplink: Array | None
    noise_var: Array
    uplink_noise_var: Array
    ssb: Array | None = None


def normalize(
    pilots: Array, uplink: Array | None, noise_var: Array, uplink_noise_var: Array, ssb: Array | None = None
) -> tuple[Observation, Array]:
    """The observation at unit power, and the scale [batch, 1, 1, 1] that takes an estimate back."""
    xp = namespace(pilots)

    def unit(x: Array, variance: Array) -> tuple[Array, Array, Array]:
        x = cast(like(x, pilots), "complex64")
        scale = rms(x)
        # The variance of a very weak link would underflow in single precision; its root does not.
        deviation = cast(xp.sqrt(xp.reshape(constant(like(variance, pilots)), (-1,))), "float32")
        return scaled(x, 1 / scale), xp.square(deviation / scale[:, 0, 0, 0]), scale

    pilots, noise_var, scale = unit(pilots, noise_var)
    if uplink is None:
        uplink_noise_var = xp.zeros_like(noise_var)
    else:
        uplink, uplink_noise_var, _ = unit(uplink, uplink_noise_var)
    if ssb is not None:
        ssb = scaled(cast(like(ssb, pilots), "complex64"), 1 / scale[:, 0])
    return Observation(pilots, uplink, noise_var, uplink_noise_var, ssb), scale


class Upsampler(Component):
    """Estimates the channel on every subcarrier from the pilots of `grid`. A subclass defines `upsample`."""

    needs_uplink: ClassVar[bool] = False
    # Whether the result depends on the downlink's `noise_var`, which the UE then has to report.
    needs_noise_var: ClassVar[bool] = True
    # Whether `upsample` works on tensors too, and so passes gradients. If not, it is given arrays, except in training
    # if it has weights to train.
    takes_tensors: ClassVar[bool] = False
    # A band with fewer CSI-RS pilots is refused.
    fewest_pilots: ClassVar[int] = 1
    # Whether it reads only the uplink's powers, so that any number of looks will do in place of the UE's antennas.
    takes_looks: ClassVar[bool] = False
    # How many SRS occasions `step` makes those looks from.
    srs_occasions: int = 1

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel)
        grid.port_sampling(panel.ports)
        if self.needs_uplink and len(grid.uplink) < 2:
            raise CsiloopError(f"{type(self).__name__} needs the uplink, and the grid has no uplink pilots")
        if len(grid.comb) < self.fewest_pilots:
            raise CsiloopError(
                f"{type(self).__name__} needs at least {self.fewest_pilots} CSI-RS pilots, and the band has"
                f" {len(grid.comb)}; lmmse serves any band"
            )
        self.grid = grid
        self.supports_jit = self.takes_tensors
        self._allow_non_tensor_positional_args = True  # so that a noise variance may be a plain number

    def upsample(self, observation: Observation) -> Array:
        """The channel on the observation's scale, [batch, rx, port, subcarrier]."""
        raise NotImplementedError

    def upsample_in_training(self, observation: Observation) -> Array:
        """`upsample` on tensors, for a call with `training=True`. Override it to tell a network that it trains."""
        return self.upsample(observation)

    def __call__(self, pilots: Array, *args: Any, training: bool | None = None, **kwargs: Any) -> Array:
        if isinstance(pilots, np.ndarray) and not training:
            return keras.ops.convert_to_tensor(self.estimate(pilots, *args, **kwargs))
        return super().__call__(pilots, *args, training=training, **kwargs)

    def call(
        self,
        pilots: Array,
        uplink: Array | None = None,
        noise_var: Array = 0.0,
        uplink_noise_var: Array = 0.0,
        ssb: Array | None = None,
        training: bool | None = False,
    ) -> Array:
        """The channel on every subcarrier. With `training`, a learned upsampler need not be trained yet.

        pilots [batch, rx, port, pilot], uplink [batch, 1 or rx, port, srs tone] -> [batch, rx, port, subcarrier].
        The noise variances are per estimate, in each link's own units: a number, or [batch].
        `ssb` [batch, rx, ssb tone] holds the UE's estimates of the one-port SSB, if the grid has one.
        """
        self._check_shapes(pilots, uplink, ssb)
        if namespace(pilots) is not np and not (self.takes_tensors or (training and self.trainable_weights)):
            inputs = pilots, uplink, noise_var, uplink_noise_var, ssb
            return numpy_call(self.estimate, self.compute_output_spec(*inputs), *inputs, weights=self.weights)
        if isinstance(self, Learned) and not training:
            self.require_trained()
        observation, scale = normalize(pilots, uplink if self.needs_uplink else None, noise_var, uplink_noise_var, ssb)
        band = like(self.upsample_in_training(observation) if training else self.upsample(observation), pilots)
        sizes = {"rx": pilots.shape[1], "port": self.panel.ports, "subcarrier": self.grid.subcarriers}
        self.check_result(band, batch=pilots.shape[0], **sizes)
        return scaled(cast(band, "complex64"), scale)

    def estimate(
        self,
        pilots: Array,
        uplink: Array | None = None,
        noise_var: Array = 0.0,
        uplink_noise_var: Array = 0.0,
        ssb: Array | None = None,
    ) -> np.ndarray:
        """The same as calling the layer, as a NumPy array and in bounded memory."""
        inputs = self._checked_arrays(pilots, uplink, noise_var, uplink_noise_var, ssb)
        shape = (*inputs[0].shape[:3], self.grid.subcarriers)
        if not shape[0]:
            return np.empty(shape, np.complex64)
        return in_chunks(self.call, CHUNK_ENTRIES // int(np.prod(shape[1:])), *inputs)

    def step(
        self,
        pilots: Array,
        uplink: Array | None = None,
        state: SrsHistory | None = None,
        noise_var: Array = 0.0,
        uplink_noise_var: Array = 0.0,
        ssb: Array | None = None,
    ) -> tuple[np.ndarray, SrsHistory | None]:
        """`estimate` with the last `srs_occasions` uplinks, and the state for the next. The first state is None."""
        if (memory := self.srs_memory) is None:
            return self.estimate(pilots, uplink, noise_var, uplink_noise_var, ssb), None
        pilots, uplink, noise_var, uplink_noise_var, ssb = self._checked_arrays(
            pilots, uplink, noise_var, uplink_noise_var, ssb
        )
        shapes = [uplink.shape] * (memory.occasions - 1)
        if state is not None and not (isinstance(state, SrsHistory) and [x.shape for x in state.uplinks] == shapes):
            raise CsiloopError(f"{type(self).__name__} takes the state from its last step, on uplinks of this shape")
        band = self.estimate(pilots, memory(uplink, state, uplink_noise_var), noise_var, uplink_noise_var, ssb)
        return band, memory.remember(uplink.astype(np.complex64), state, uplink_noise_var)

    @property
    def srs_memory(self) -> SrsMemory | None:
        """What makes the looks, if there are several `srs_occasions`."""
        return SrsMemory(self.panel, self.grid, self.srs_occasions) if self.srs_occasions > 1 else None

    def compute_output_shape(self, pilots_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*pilots_shape[:3], self.grid.subcarriers)

    def compute_output_spec(self, pilots: Array, *_args: Any, **_kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(tuple(pilots.shape)), "complex64")

    def _checked_arrays(
        self, pilots: Array, uplink: Array | None, noise_var: Array, uplink_noise_var: Array, ssb: Array | None
    ) -> list[Any]:
        """The inputs of `estimate` as arrays, with each noise variance [batch]."""
        pilots, uplink, ssb = (None if x is None else to_numpy(x) for x in (pilots, uplink, ssb))
        self._check_shapes(pilots, uplink, ssb)
        variances = [to_numpy(variance).astype(float).ravel() for variance in (noise_var, uplink_noise_var)]
        if any(len(variance) not in (1, len(pilots)) or (variance < 0).any() for variance in variances):
            raise CsiloopError("a noise variance is at least 0: one number, or one for each sample")
        inputs = [pilots, uplink if self.needs_uplink else None, *(np.resize(v, len(pilots)) for v in variances), ssb]
        if not all(np.isfinite(x).all() for x in inputs if x is not None):
            raise CsiloopError(f"{type(self).__name__} was given NaN or infinite values")
        return inputs

    def _check_shapes(self, pilots: Array, uplink: Array | None, ssb: Array | None) -> None:
        ports, grid = self.panel.ports, self.grid
        self.check_shape("pilots", pilots, batch=None, rx=None, port=ports, pilot=grid.pilots)
        batch, rx = pilots.shape[:2]
        if self.needs_uplink:
            if uplink is None:
                raise CsiloopError(f"{type(self).__name__} needs the uplink estimate")
            looks = tuple(uplink.shape[1:2])
            sounded = None if self.takes_looks and looks != (0,) else 1 if looks == (1,) else rx
            self.check_shape("the uplink", uplink, batch=batch, rx=sounded, port=ports, tone=len(grid.uplink))
        if ssb is not None:
            self.check_shape("the SSB", ssb, batch=batch, rx=rx, tone=len(grid.ssb))
