"""ISTA-Net (Zhang and Ghanem) as a CSI upsampler (Lin et al., section V-B)."""

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, adjoint, like, power
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.learned import Example
from ..core.tiles import TILE, ConvStack, from_planes, from_tiles, real_form, times, to_planes, to_tiles
from .base import Observation
from .delay_window import TAP_GAIN, DelayWindow
from .least_squares import Reweighting, least_squares, short_delay_weights
from .tiled_network import TiledUpsampler, mean_squared_error, observe, take_rows, tile_rows

SYMMETRY_WEIGHT = 0.01
RESOURCE_BLOCK_HZ = 180e3


class Phase(keras.layers.Layer):
    """One iteration's weights: a step, a threshold, and a transform pair that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.step = self.add_weight(shape=(), initializer=keras.initializers.Constant(0.5))
        self.log_threshold = self.add_weight(shape=(), initializer=keras.initializers.Constant(np.log(0.01)))
        self.transform = ConvStack(2, [(3, 3, width), (3, 3, width)], "relu", bias=False, pace=0.15)
        self.inverse = ConvStack(width, [(3, 3, width), (3, 3, 2)], "relu", bias=False, pace=0.15)
        # Rectified projections on evenly spread directions add up to the complex value again.
        directions = to_planes(np.exp(2j * np.pi * np.arange(width) / width)) * np.sqrt(4 / width)
        self.transform.start_as(0, directions.T)
        self.transform.start_as(1, np.eye(width))
        self.inverse.start_as(0, np.eye(width))
        self.inverse.start_as(1, directions)
        self.built = True

    def assist(self, tiles: Array, uplink: Array | None, training: bool) -> Array:
        """What comes between the gradient step and the shrinkage: nothing here."""
        return tiles

    def shrink(self, tiles: Array, training: bool) -> tuple[Array, Array | None]:
        """The soft threshold of equation 8, and in training also `tiles` through the transform pair without it."""
        code = self.transform(tiles, training=training)
        threshold = ops.exp(self.log_threshold)
        shrunk = self.inverse(ops.relu(code - threshold) - ops.relu(-threshold - code), training=training)
        return shrunk, self.inverse(code, training=True) if training else None


class Phases(keras.layers.Layer):
    def __init__(self, phases: list[Phase]) -> None:
        super().__init__()
        self.phases = phases
        self.built = True


class ISTANet(TiledUpsampler):
    """Alternates a step towards the pilots with a learned shrinkage of the beam-delay picture. Takes any pilots.

    The defaults are the paper's size, 195,860 parameters. The least-squares start is fitted `reweightings` more times,
    each weighted by the delay profile of the last. Virtual pilots gain little without that, and most with an
    `oversampling` of 2, at which a path between two taps is sparse too. `damped_step` shortens the step in proportion
    where pilots are over 180 kHz apart, so that one network serves every density.
    """

    phase_class = Phase

    def __init__(
        self,
        panel: Panel,
        grid: PilotGrid,
        phases: int = 10,
        width: int = 32,
        window_us: float = 21.0,
        oversampling: float = 1.25,
        reweightings: int = 0,
        damped_step: bool = False,
    ) -> None:
        super().__init__(panel, grid)
        self.phases, self.width, self.window_us, self.oversampling = phases, width, window_us, oversampling
        self.reweightings, self.damped_step = reweightings, damped_step
        if reweightings:  # they take an FFT over all delays, which must therefore be a whole number
            oversampling = round(oversampling * grid.subcarriers) / grid.subcarriers
        self.window = DelayWindow(panel, grid, window_us, oversampling)
        self._reweight = Reweighting(self.window, reweightings) if reweightings else None
        to_pilots, taps = self.window.to_pilots, self.window.taps
        step = least_squares(to_pilots, np.ones(len(taps)))
        self._to_pilots = real_form(to_pilots)
        self._start = real_form(least_squares(to_pilots, short_delay_weights(taps, grid)))
        # A step of 1 restores a lone path in full, whatever the pilots, so that one network serves them all.
        gain = len(taps) / (oversampling * np.sum(step.T * to_pilots).real)
        if damped_step:
            # That step also puts the path in full at each alias. On a sparse comb they are so many that it diverges.
            gain *= min(1, RESOURCE_BLOCK_HZ / (grid.pilot_step * grid.spacing_hz))
        self._step = real_form(gain * step)
        self.adopt(Phases([self.phase_class(width) for _ in range(phases)]))

    def reconstruct(self, observation: Observation, training: bool) -> Array:
        picture = from_planes(self._unfold(self._inputs(observation), training)[0])
        ports = to_planes(ops.matmul(like(adjoint(self.window.beams), picture), picture))
        shape = (-1, *observation.pilots.shape[1:3], self.grid.subcarriers)
        return ops.reshape(from_planes(self.window.to_band(ports)), shape)

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, target = observe(example)
        inputs, ports = self._inputs(observation), self.panel.ports
        rows, weight = np.tile(np.arange(ports), (len(target), 1)), np.ones(len(target))
        if not self.window.staggered:  # else a pilot mixes the beams of all tiles
            rows, weight = _draw_tile(power(from_planes(inputs["pilots"])).sum(axis=2), rng)
        inputs = {name: take_rows(x, rows) for name, x in inputs.items()}
        return inputs | {"target": to_planes(self.window.beams[rows] @ target), "weight": weight.astype(np.float32)}

    def tile_error(self, inputs: dict[str, Array], training: bool) -> Array:
        picture, asymmetry = self._unfold(inputs, training)
        error = mean_squared_error(self.window.to_band(picture), inputs["target"])
        return inputs["weight"] * (error + SYMMETRY_WEIGHT * asymmetry)

    def _inputs(self, observation: Observation) -> dict[str, Array]:
        """The pilots and the least-squares start, both in the rows of `to_rows`."""
        pilots = self.window.measured(observation.pilots)
        if self._reweight is None:
            start = times(pilots, self._start)
        else:
            pilots, start = map(to_planes, self._reweight(from_planes(pilots)))
        return {"pilots": pilots, "start": start}

    def _unfold(self, inputs: dict[str, Array], training: bool) -> tuple[Array, Array]:
        """The last phase's picture, and in training each sample's symmetry loss (equation 12)."""
        window, pilots = self.window, ops.convert_to_tensor(inputs["pilots"])
        beams = pilots.shape[1]
        uplink = to_tiles(ops.convert_to_tensor(inputs["uplink"])) if self.needs_uplink else None
        to_pilots, step = ops.convert_to_tensor(self._to_pilots), ops.convert_to_tensor(self._step)
        picture, asymmetry = window.from_rows(ops.convert_to_tensor(inputs["start"])), 0.0
        for phase in self.network.phases:
            missing = pilots - times(window.to_rows(picture), to_pilots)
            picture = picture + window.from_rows(times(phase.step * missing, step))
            tiles = phase.assist(to_tiles(picture), uplink, training)
            shrunk, restored = phase.shrink(tiles, training)
            picture = from_tiles(shrunk, beams)
            if training:
                asymmetry += ops.sum(ops.square(restored - tiles), axis=(1, 2, 3))
        if training:
            asymmetry = ops.sum(ops.reshape(asymmetry, (-1, -(-beams // TILE))), axis=1) / (beams * TAP_GAIN**2)
        return picture, asymmetry


def _draw_tile(beam_power: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draws a tile's rows for each sample, favouring strong tiles, with the weights [batch] that undo that bias."""
    batch, beams = beam_power.shape
    candidates = tile_rows(np.arange(-(-beams // TILE)), beams)
    chances = np.sqrt(beam_power[:, candidates].sum(axis=2, dtype=float) + 1e-9)
    chances /= chances.sum(axis=1, keepdims=True)
    drawn = np.argmax(np.log(chances) + rng.gumbel(size=chances.shape), axis=1)
    return candidates[drawn], 1 / (len(candidates) * chances[np.arange(batch), drawn])
