"""Users' PyTorch modules. On another back end than PyTorch, this file runs itself again in a new process."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

from csiloop.components import (
    ChannelCodec,
    CsiloopError,
    KerasCodec,
    KerasUpsampler,
    Panel,
    PilotGrid,
    Upsampler,
    make_upsampler,
)
from csiloop.components.core.arrays import to_numpy
from csiloop.components.core.checkpoint import Checkpoint
from csiloop.sim.cli import main

MANUAL = Path(__file__).parents[2] / "docs/how-to/your-models.md"
PANEL, GRID = Panel(1, 2), PilotGrid(8, 15e3, range(8))
PILOTS = 3 + np.random.default_rng(0).standard_normal((6, 1, 2, 16), np.float32).view(np.complex64)

if keras.backend.backend() != "torch":

    def test_on_the_pytorch_back_end():
        if not find_spec("torch"):
            pytest.skip("PyTorch is not installed")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, check=True, timeout=500)

else:
    import torch

    class Recentre(torch.nn.Module):
        """Subtracts a running mean, whose buffer it replaces in each training step."""

        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))
            self.register_buffer("mean", torch.zeros(()))

        def forward(self, planes):
            if self.training:
                self.mean = self.mean + planes.detach().mean()
            return self.gain * planes - self.mean

    class Trained(KerasUpsampler):
        def __init__(self, panel, grid, norm=False):
            super().__init__(panel, grid)
            self.norm = norm
            self.adopt(torch.nn.BatchNorm2d(panel.ports) if norm else Recentre())

    def save(checkpoint, path):
        with open(path, "wb") as file:
            checkpoint.write(file)
        return path

    @pytest.mark.parametrize("holder", ["attribute", "list", "keras"])
    def test_a_ready_module_is_scored_in_inference_mode(holder):
        class Ready(Upsampler):
            def __init__(self, panel, grid):
                super().__init__(panel, grid)
                module = torch.nn.BatchNorm2d(panel.ports)
                nested = keras.Sequential([keras.layers.TorchModuleWrapper(module, output_shape=(None, 2, 8, 2))])
                self.net = {"attribute": module, "list": [torch.nn.BatchNorm2d(2)], "keras": nested}[holder]

            def upsample(self, observation):
                net = self.net[0] if holder == "list" else self.net
                planes = net(torch.view_as_real(torch.as_tensor(observation.pilots))[:, 0])
                return to_numpy(torch.view_as_complex(planes.contiguous()))[:, None]

        # With its first statistics, mean 0 and variance 1, a batch normalisation changes nothing.
        assert Ready(PANEL, GRID).estimate(PILOTS) == pytest.approx(PILOTS, rel=1e-4)

    @pytest.mark.parametrize("norm", [False, True])
    def test_training_moves_the_buffers_and_a_checkpoint_holds_them(norm, tmp_path):
        layer = Trained(PANEL, GRID, norm)
        for _ in range(2):
            layer(torch.as_tensor(PILOTS), training=True)
        layer.mark_trained()
        stored = Checkpoint("Trained", {"norm": norm}, layer.fits(), {}, layer.network.get_weights())
        expected = layer.estimate(PILOTS)
        assert abs(expected - PILOTS).mean() > 0.1
        loaded = make_upsampler(Trained, PANEL, GRID, save(stored, tmp_path / "whole.npz"))
        assert loaded.estimate(PILOTS[:1]) == pytest.approx(expected[:1], rel=1e-5)

    def test_a_checkpoint_without_buffers_is_never_scored_in_silence(tmp_path, caplog):
        bare = Checkpoint("Trained", {}, Trained(PANEL, GRID).fits(), {}, [np.float32(2)])
        layer = make_upsampler(Trained, PANEL, GRID, save(bare, tmp_path / "bare.npz"))
        assert layer.estimate(PILOTS) == pytest.approx(2 * PILOTS, rel=1e-5)
        assert "lacks the buffers" in caplog.text
        bare = replace(bare, options={"norm": True}, weights=[np.ones(2, np.float32)] * 2)
        with pytest.raises(CsiloopError, match="lacks the running statistics"):
            make_upsampler(Trained, PANEL, GRID, save(bare, tmp_path / "norm.npz"))

    def test_a_codec_s_halves_may_be_modules():
        class Pair(KerasCodec, ChannelCodec):
            def __init__(self, panel, frequencies):
                super().__init__(panel, frequencies)
                encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(32, 4), torch.nn.BatchNorm1d(4))
                halves = ((encoder, (None, 4)), (torch.nn.Linear(4, 32), (None, 32)))
                self.adopt_pair(*(keras.layers.TorchModuleWrapper(half, output_shape=shape) for half, shape in halves))

        codec = Pair(PANEL, 8)
        codec(PILOTS, training=True)
        assert len(codec.network.non_trainable_weights) == 3
        assert all(to_numpy(buffer).all() for buffer in codec.network.non_trainable_weights)
        assert np.array_equal(codec.encode(PILOTS)[:1], codec.encode(PILOTS[:1]))

    def test_the_manual_s_recipe_scores_as_it_validated(tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "path", list(sys.path))
        manual = MANUAL.read_text(encoding="utf-8")
        for code, name in re.findall(r"```\w+\n(# ([\w.]+)\n.*?)```", manual, re.DOTALL):
            Path(name).write_text(code, encoding="utf-8")
        commands = re.findall(r"^csiloop (.*torch_nets.*)$", manual, re.MULTILINE)
        for command in commands:
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(command))
            assert stop.value.code == 0
        validated_db = json.loads(Path("torch.json").read_text())["training"]["systems"][0]["nmse_db"]
        scores = pd.read_csv("torch-results/results.csv").query("metric == 'nmse_db' and group == 'all'")
        assert validated_db < -8
        assert scores["value"].item() == pytest.approx(validated_db, abs=1)
