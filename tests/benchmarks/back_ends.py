"""Runs every codec and upsampler on Keras's TensorFlow, JAX and PyTorch back ends, and compares their results.

python tests/benchmarks/back_ends.py [METHOD ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from csiloop.components import CODECS, UPSAMPLERS
from csiloop.components.core.arrays import to_numpy
from csiloop.components.core.checkpoint import shipped_checkpoints
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.runtime import load_keras
from csiloop.sim.loop.feedback_loop import FeedbackLoop
from csiloop.sim.loop.layers import LayerSettings
from csiloop.sim.loop.settings import MethodSettings
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound
from csiloop.sim.training.recipe import TrainingSystem, load_recipe


def outputs(names, reference=None):
    """Each method's results on this process's back end. Codecs decode the `reference` back end's bits."""
    load_keras()
    import keras

    results = {}
    for name in names:
        # A learned method runs on the system that it was trained for, with channels that need no TensorFlow.
        system = load_recipe(shipped_checkpoints(name)[0]).systems[0] if shipped_checkpoints(name) else TrainingSystem()
        tables = {table: getattr(system, table) for table in ("carrier", "gnb", "ue", "csi_rs", "srs")}
        sounded = System(channel={"model": "cdl-c", "users": 2}, **tables)
        sounding = sound(open_channels(sounded)[:], sounded, 0)
        method = MethodSettings(name=name, **system.options)
        layer = LayerSettings.of("codec" if name in CODECS else "upsampler", method, system, system.rank).build()
        if name in UPSAMPLERS:
            upsampler = layer
            inputs = (sounding.pilots, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var)
            results[f"{name}: arrays"] = to_numpy(upsampler(*inputs))
            results[f"{name}: tensors"] = to_numpy(upsampler(*map(keras.ops.convert_to_tensor, inputs)))
            continue
        codec, report = layer, FeedbackLoop.around(system, layer).source(sounding.pilots)
        results[f"{name}: bits"] = codec.encode(keras.ops.convert_to_tensor(report))
        results[f"{name}: decoded"] = codec.decode((reference or results)[f"{name}: bits"], sounding.uplink)
    return results


def differences(back_end, names, reference):
    """The share of bits that differ from `reference`, and the relative error of everything else."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "results.npz"
        np.savez(file, **reference)
        command = [sys.executable, __file__, "--replace", file, *names]
        # Called eagerly, JAX compiles each operation on its own, which takes far longer than running it here.
        settings = {"KERAS_BACKEND": back_end, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        subprocess.run(command, env=os.environ | settings, check=True)
        with np.load(file) as other:
            return {
                key: np.mean(other[key] != x)
                if x.dtype == np.uint8
                else np.linalg.norm(other[key] - x) / np.linalg.norm(x)
                for key, x in reference.items()
            }


if __name__ == "__main__" and sys.argv[1:2] == ["--replace"]:
    np.savez(sys.argv[2], **outputs(sys.argv[3:], dict(np.load(sys.argv[2]))))
elif __name__ == "__main__":
    methods = sys.argv[1:] or [*CODECS, *UPSAMPLERS]
    first = outputs(methods)
    jax, torch = (differences(back_end, methods, first) for back_end in ("jax", "torch"))
    print(f"{'Difference from TensorFlow':28}{'JAX':>9}{'PyTorch':>9}")
    for row in first:
        print(f"{row:28}{jax[row]:9.0e}{torch[row]:9.0e}")
