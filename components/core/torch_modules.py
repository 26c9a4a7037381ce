"""Makes a PyTorch module inside a layer behave as a Keras layer does.

Keras wraps a module in a `TorchModuleWrapper`, which runs it in training mode unless told otherwise, and whose weights
leave out its buffers, such as the running statistics of a batch normalisation. Both are put right here.
"""

import functools
import logging
from pathlib import Path
from typing import Any

import keras

from .errors import CsiloopError

_BUFFER_PREFIX = "torch_buffer_"


def adapt_torch_modules(attribute: Any) -> None:
    """Adapts the modules in a layer's attribute, which may be a module, a Keras layer, or a container of them."""
    for item in keras.tree.flatten(attribute):
        if isinstance(item, keras.layers.Layer):
            for layer in item._flatten_layers():
                if isinstance(layer, keras.layers.TorchModuleWrapper) and not isinstance(layer.call, functools.partial):
                    layer.call = functools.partial(layer.call, training=False)
                    layer.module.eval()
                    _track_buffers(layer)
        elif hasattr(type(item), "named_buffers"):  # Keras wraps no module in a list, and none on another back end
            item.eval()


def load_weights(network: keras.layers.Layer, weights: list[Any], source: str | Path) -> bool:
    """Gives `network` the `weights` of the checkpoint `source`. False, with nothing changed, if their shapes differ."""
    variables = _stored_variables(network, len(weights), source)
    if [tuple(weight.shape) for weight in weights] != [tuple(variable.shape) for variable in variables]:
        return False
    for variable, weight in zip(variables, weights, strict=True):
        variable.assign(weight)
    return True


def _stored_variables(network: keras.layers.Layer, count: int, source: str | Path) -> list[Any]:
    """The variables of `network` that a checkpoint of `count` arrays holds. Those of csiloop 0.1.0 hold no buffers."""
    parameters = [weight for weight in network.weights if not weight.name.startswith(_BUFFER_PREFIX)]
    buffers = [weight.name for weight in network.weights if weight.name.startswith(_BUFFER_PREFIX)]
    if not buffers or count != len(parameters):
        return network.weights
    if any(name.endswith("running_mean") for name in buffers):
        raise CsiloopError(f"checkpoint {source} lacks the running statistics of its PyTorch module; train it again")
    logging.getLogger("csiloop").warning(
        "Checkpoint %s lacks the buffers of its PyTorch module. Train it again if they are random or learned.", source
    )
    return parameters


def _track_buffers(wrapper: keras.layers.TorchModuleWrapper) -> None:
    """Gives each persistent buffer a non-trainable Keras variable that shares its memory."""
    module, persistent, variables = wrapper.module, wrapper.module.state_dict(), {}
    for name, buffer in module.named_buffers():
        if name in persistent:
            dtype, label = str(buffer.dtype).removeprefix("torch."), _BUFFER_PREFIX + name.replace(".", "_")
            variables[name] = wrapper.add_weight(buffer.shape, "zeros", dtype, trainable=False, name=label)

    def share_memory(*_: Any) -> None:
        for name, variable in variables.items():
            if (buffer := module.get_buffer(name)).data_ptr() != variable.value.data_ptr():
                variable.assign(buffer)
                buffer.data = variable.value.data

    share_memory()
    # A module may replace a buffer with a new tensor instead of updating it in place.
    module.register_forward_hook(share_memory)
