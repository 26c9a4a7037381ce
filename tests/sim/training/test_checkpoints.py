import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from csiloop.components import CODECS, UPSAMPLERS, CsiloopError, Panel, PilotGrid, make_upsampler
from csiloop.components.core.checkpoint import SHIPPED, read_checkpoint, shipped_checkpoints
from csiloop.sim.loop.layers import LayerSettings
from csiloop.sim.loop.settings import MethodSettings
from csiloop.sim.training.recipe import load_recipe, shipped_recipes

VERSION_1 = Path(__file__).with_name("gain-version-1.npz")
NAMES = sorted(path.stem for path in SHIPPED.glob("*.npz"))


def test_every_learned_method_ships_weights_and_together_they_stay_under_30_mb():
    learned = [name for name, method in (CODECS | UPSAMPLERS).items() if method.learned]
    assert [name for name in learned if not shipped_checkpoints(name)] == []
    assert shipped_recipes() == sorted(path.stem for path in SHIPPED.glob("*.json")) == NAMES
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.*")) < 30e6


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_checkpoint_comes_from_its_recipe_and_loads_for_its_system(name):
    checkpoint, recipe = read_checkpoint(name), load_recipe(name)
    assert json.loads((SHIPPED / f"{name}.json").read_text()) == checkpoint.record
    assert load_recipe(checkpoint.training["recipe"]) == recipe
    # Wall time depends on what else the machine was doing, so a recipe could not be repeated from it.
    assert recipe.minutes is None
    assert recipe.cpu_minutes is None or checkpoint.training["cpu_s"] >= 60 * recipe.cpu_minutes
    assert recipe.start_from in (None, *NAMES)
    assert checkpoint.training["files"] == []

    method = MethodSettings(name=recipe.method, checkpoint=name, **recipe.systems[0].options)
    kind = "codec" if recipe.method in CODECS else "upsampler"
    layer = LayerSettings.of(kind, method, recipe.systems[0], recipe.systems[0].rank).build()
    np.testing.assert_equal(layer.network.get_weights(), checkpoint.weights)


def test_a_version_1_file_still_gives_its_result():
    upsampler = make_upsampler("tiny_models:Gain", Panel(1, 1), PilotGrid(2, 15e3, [0, 1]), VERSION_1)
    np.testing.assert_allclose(upsampler(np.ones((1, 1, 1, 2), complex)), 0.5, atol=0.01)
    assert read_checkpoint(VERSION_1).training["steps"] == 100


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_in_a_checkpoint_is_not_run(tmp_path):
    record = json.dumps(read_checkpoint(VERSION_1).record)
    np.savez(tmp_path / "x.npz", record=record, weight_0=np.array([Touch(tmp_path / "ran")]))
    with pytest.raises(CsiloopError, match="not a csiloop checkpoint"):
        read_checkpoint(tmp_path / "x.npz")
    assert not (tmp_path / "ran").exists()


def test_cut_spoilt_and_newer_files_are_refused(tmp_path):
    path, whole, good = tmp_path / "x.npz", VERSION_1.read_bytes(), read_checkpoint(VERSION_1)
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(CsiloopError, match="damaged"):
            read_checkpoint(path)
    for spoilt in (replace(good, weights=[np.array([[np.nan]])]), replace(good, options=3)):
        with open(path, "wb") as file:
            spoilt.write(file)
        with pytest.raises(CsiloopError, match="damaged"):
            read_checkpoint(path)
    np.savez(path, record=json.dumps(good.record | {"version": 2}))
    with pytest.raises(CsiloopError, match="upgrade"):
        read_checkpoint(path)
