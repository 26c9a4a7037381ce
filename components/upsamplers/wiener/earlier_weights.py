"""Reading the weights of csiloop 0.1.0's `wiener-net`, whose stages had fewer inputs and outputs."""

import numpy as np

from .network_inputs import FIRST_MAPS, LATER_MAPS
from .prior_network import PriorNetwork

# What its first stage read: beam maps and shared maps. A later one read five beam maps, and five more shared ones.
_BEAM_MAPS, _SHARED_MAPS, _LATER_SHARED_MAPS = 5, 18, 5
_OUTPUTS = 2
# The bias at which an output gives a share of zero.
_OFF = -200.0


def widened(weights: list[np.ndarray], network: PriorNetwork) -> list[np.ndarray]:
    """Weights with which `network` computes what the earlier one did. Any others are returned as they are."""
    first = network.stages[0]
    if len(weights) != len(network.weights) or weights[0].shape != (first.width, first.read.taps * _BEAM_MAPS):
        return weights
    stored = {id(variable): weight for variable, weight in zip(network.weights, weights, strict=True)}
    for stage in network.stages:
        new_maps = [_BEAM_MAPS] * ((FIRST_MAPS if stage is first else LATER_MAPS)[0] - _BEAM_MAPS)
        new_shared = [_SHARED_MAPS] * (FIRST_MAPS[1] - _SHARED_MAPS)
        if stage is not first:
            new_shared += [_SHARED_MAPS + _LATER_SHARED_MAPS] * (LATER_MAPS[1] - FIRST_MAPS[1] - _LATER_SHARED_MAPS)
        new_inputs = {
            stage.read: new_maps,
            stage.shared_read: new_shared,
            stage.shared_write: [],
            stage.write: [stage.width + place for place in new_maps],
        }
        for layer, places in new_inputs.items():
            kernel, (outputs, inputs) = stored[id(layer.kernel)], layer.kernel.shape
            new_outputs = stage.write.kernel.shape[0] - _OUTPUTS if layer in (stage.shared_write, stage.write) else 0
            if kernel.shape != (outputs - new_outputs, inputs - layer.taps * len(places)):
                return weights
            by_tap = np.insert(kernel.reshape(len(kernel), layer.taps, -1), places, 0, axis=-1)
            stored[id(layer.kernel)] = np.pad(by_tap.reshape(len(kernel), -1), [(0, new_outputs), (0, 0)])
        # The last input of this layer is a constant.
        stored[id(stage.shared_write.kernel)][2 * stage.width + _OUTPUTS :, -1] = _OFF
    return list(stored.values())
