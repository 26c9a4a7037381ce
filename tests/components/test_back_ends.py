"""The layers give the same values, and learn the same weights, on each of Keras's back ends.

A process has one back end, so this file also runs as a script that saves its results: `python THIS_FILE OUT.npz`.
"""

import importlib.util
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

from csiloop.components import MetricLoss, Panel, PilotGrid, make_codec, make_upsampler
from csiloop.components.core.arrays import to_numpy
from csiloop.components.feedback.csinet import CsiNet
from csiloop.components.feedback.dualnet import DualNet
from csiloop.components.feedback.evcsinet import EVCsiNet

PANEL, GRID = Panel(1, 4, 2), PilotGrid(96, 15e3, range(0, 96, 12), range(0, 96, 2))


def with_random_weights(codec, rng):
    """Shipped weights fit only large systems, and Keras's first weights differ between back ends."""
    for weight in codec.trainable_weights:
        weight.assign((0.3 * rng.standard_normal(weight.shape)).astype(np.float32))
    codec.mark_trained()
    return codec


def results():
    rng = np.random.default_rng(0)
    tones = np.exp(-2j * np.pi * rng.uniform(0, 0.02, (2, 1, 3, 1)) * np.arange(96))
    downlink, uplink = ((rng.standard_normal((2, 2, 1, 8, 3, 2)) @ [1, 1j]) @ tones).astype(np.complex64)
    inputs = [GRID.measure(downlink), uplink[..., GRID.uplink]]
    symbols = [keras.Input(x.shape[1:], dtype="complex64") for x in inputs]
    layers = {
        "etype2": make_codec("etype2", PANEL, 8),
        "entropy-ad": make_codec("entropy-ad", PANEL, 8, bits=120),
        "csinet": with_random_weights(CsiNet(PANEL, 8, taps=4, latents=8, centered=True), rng),
        "evcsinet": with_random_weights(EVCsiNet(PANEL, 8, blocks=1, latents=8, width=4), rng),
        "dualnet": with_random_weights(DualNet(PANEL, 8, widths=(2,)), rng),
        "sristanet": make_upsampler("sristanet", PANEL, GRID, checkpoint="sristanet-few"),
    }
    found = {"back end": keras.backend.backend()}
    for name, layer in layers.items():
        model = keras.Model(symbols, layer(symbols[0], uplink=symbols[1]))
        found[f"{name}: predicted"] = model.predict(inputs, verbose=0)
        if name in ("entropy-ad", "evcsinet", "dualnet"):
            before = [np.array(to_numpy(weight)) for weight in layer.trainable_weights]
            model.compile(keras.optimizers.SGD(1.0), loss=MetricLoss("sgcs"))
            model.fit(inputs, inputs[0], shuffle=False, verbose=0)
            moves = [to_numpy(weight) - old for weight, old in zip(layer.trainable_weights, before, strict=True)]
            found[f"{name}: gradient"] = np.concatenate([move.ravel() for move in moves])
    return found


def results_on(back_end, folder):
    if importlib.util.find_spec(back_end) is None:
        pytest.skip(f"{back_end} is not installed")
    # JAX's optimiser takes far longer than these few samples do.
    settings = {"KERAS_BACKEND": back_end, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    subprocess.run(
        [sys.executable, __file__, folder / "results.npz"], env=os.environ | settings, check=True, timeout=300
    )
    with np.load(folder / "results.npz") as file:
        found = dict(file)
    assert found.pop("back end") == back_end
    return found


@pytest.fixture(scope="module")
def on_tensorflow(tmp_path_factory):
    return results_on("tensorflow", tmp_path_factory.mktemp("tensorflow"))


@pytest.mark.parametrize("back_end", ["jax", "torch"])
def test_predictions_and_gradients_are_those_of_tensorflow(back_end, on_tensorflow, tmp_path):
    found = results_on(back_end, tmp_path)
    errors = {key: np.linalg.norm(found[key] - x) / np.linalg.norm(x) for key, x in on_tensorflow.items()}
    assert errors == pytest.approx(dict.fromkeys(found, 0), abs=1e-3)


if __name__ == "__main__":
    np.savez(sys.argv[1], **results())
