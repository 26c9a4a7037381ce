import json
import shlex
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import tomli_w

from csiloop.components import CsiloopError, make_codec, make_upsampler
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.sim import generate, load_scenario, run, train
from csiloop.sim.cli import main
from csiloop.sim.core.files import claim_output
from csiloop.sim.training import record, trainer
from csiloop.sim.training.recipe import load_recipe

DRAW_LOSSES = record.draw_losses


@pytest.fixture(autouse=True)
def no_loss_curve(monkeypatch):
    """Drawing takes longer than these trainings."""
    monkeypatch.setattr(record, "draw_losses", lambda progress, title, path: path.touch())


def csiloop(*words):
    with pytest.raises(SystemExit) as exit_:
        main(list(map(str, words)))
    return exit_.value.code


def test_a_recipe_file_reaches_the_wiener_gain_and_leaves_its_record(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "draw_losses", DRAW_LOSSES)
    (tmp_path / "gain.toml").write_text(tomli_w.dumps(recipe))
    command = ("train", tmp_path / "gain.toml", "--set", "steps=80", "--out", tmp_path / "out")
    assert csiloop(*command) == 0

    checkpoint = read_checkpoint(tmp_path / "out/gain.npz")
    assert checkpoint.weights[0].item() == pytest.approx(0.5, abs=0.03)
    assert checkpoint.training["systems"][0]["nmse_db"] == pytest.approx(-3.01, abs=0.3)
    assert (checkpoint.training["steps"], checkpoint.training["seed"]) == (80, 1)
    assert json.loads((tmp_path / "out/gain.json").read_text()) == checkpoint.record
    assert load_recipe(tmp_path / "out/gain.toml") == load_recipe(recipe, {"steps": 80})
    assert (tmp_path / "out/gain.png").read_bytes().startswith(b"\x89PNG")

    written = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert len(written) == 4
    assert "overwrites nothing" in csiloop(*command)
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == written


def test_systems_share_one_network_by_their_weights(recipe, tmp_path):
    quiet = {"weight": 3, "csi_rs": {"snr_db": float("inf")}, "gnb": {"columns": 4}, "ue": {"antennas": 2}}
    file = train(recipe | {"system": [{}, quiet], "clip_norm": 100, "validations": 1}, {"steps": 100}, out=tmp_path)
    assert read_checkpoint(file).weights[0].item() == pytest.approx(1 / (1 + 1 / 4), abs=0.03)


@pytest.mark.parametrize("variant", [{}, {"repeats": 2, "kept_examples": 80, "options": {"normalized": True}}])
def test_a_killed_training_goes_on_to_the_same_weights(recipe, variant, tmp_path, monkeypatch):
    recipe |= variant | {"steps": 30}
    whole = read_checkpoint(train(recipe, out=tmp_path / "whole"))

    steps, step = [], trainer.Trainer._step

    def killed_once(self, *arguments):
        steps.append(self.progress.step)
        if len(steps) == 20:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(trainer, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(trainer.Trainer, "_step", killed_once)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, out=tmp_path / "killed")
    assert [path.name for path in (tmp_path / "killed").iterdir()] == ["Gain.npz.csiloop-progress"]
    with pytest.raises(CsiloopError, match="unfinished work with other settings"):
        train(recipe, {"seed": 2}, out=tmp_path / "killed")

    resumed = read_checkpoint(train(recipe, out=tmp_path / "killed"))
    assert steps[20] == (16 if variant else 19)
    assert resumed.training["validations"] == whole.training["validations"]
    np.testing.assert_equal(resumed.weights, whole.weights)
    times_s = resumed.training["validation_cpu_s"]
    assert times_s.keys() == whole.training["validations"].keys()
    assert sorted(times_s.values()) == list(times_s.values())
    assert 0 < times_s["30"] <= resumed.training["cpu_s"]


def test_early_stopping_keeps_the_best_weights(recipe, tmp_path):
    changes = {"method": "tiny_models:Overfits", "steps": 200, "validations": 100, "patience": 3}
    checkpoint = read_checkpoint(train(recipe | changes, out=tmp_path))
    assert checkpoint.training["stopped_by"] == "patience"
    assert checkpoint.training["steps"] == checkpoint.training["best_step"] + 3 * 2
    assert checkpoint.weights[0].item() == pytest.approx(0.5, abs=0.08)


def test_a_spent_budget_stops_it_and_another_training_starts_from_there(recipe, tmp_path):
    first = train(recipe, {"minutes": 1e-9, "final_rate_fraction": 1, "warmup_steps": 0}, out=tmp_path / "first.npz")
    checkpoint = read_checkpoint(first)
    assert (checkpoint.training["stopped_by"], checkpoint.training["steps"]) == ("time", 1)
    # Adam's first step is as long as the learning rate.
    assert checkpoint.weights[0].item() == pytest.approx(0.05, rel=1e-3)
    second = read_checkpoint(train(recipe, {"start_from": str(first), "steps": 1}, out=tmp_path / "second.npz"))
    assert second.training["validations"]["0"] == checkpoint.training["validations"]["1"]


def test_non_finite_batches_poison_neither_weights_nor_statistics(recipe, tmp_path):
    recipe |= {"method": "tiny_models:Poisoned", "options": {"normalized": True}}
    checkpoint = read_checkpoint(train(recipe, out=tmp_path))
    assert 5 < checkpoint.training["dropped_steps"] < 35
    assert checkpoint.training["validation_loss"] == pytest.approx(0.5, abs=0.08)
    with pytest.raises(CsiloopError, match="not finite for 20 steps"):
        train(recipe, {"options": {"share": 1, "normalized": False}}, out=tmp_path / "hopeless")


def test_the_command_that_a_study_prints_trains_the_checkpoint_that_it_lacks(small_system, tmp_path, capsys):
    chain = {"name": "My net", "upsampler": {"name": "tiny_models:Affine", "bias": False}, "csi_rs": {"step": 4}}
    scenario = tmp_path / "study.toml"
    scenario.write_text(tomli_w.dumps(small_system | {"metrics": ["nmse_db"], "chain": [chain]}))
    refusal = csiloop("run", scenario, "--set", "csi_rs.snr_db=inf", "--out", tmp_path / "refused")
    command = shlex.split(refusal.partition("train one with: csiloop ")[2])
    pace = ("--set", "steps=60", "--set", "learning_rate=0.03", "--set", "training_users=64")
    assert csiloop(*command, *pace, "--out", tmp_path) == 0

    key, _, file = shlex.split(capsys.readouterr().err.rpartition("--set ")[2])[0].partition("=")
    assert read_checkpoint(file).options == {"bias": False}
    table = run(load_scenario(scenario, {key: file, "csi_rs.snr_db": np.inf}))
    assert table.query("group == 'all'").value.item() < -12


def test_a_study_never_scores_the_users_of_a_training_file(recipe, small_system, tmp_path):
    study = small_system | {"metrics": ["nmse_db"]}
    assert csiloop("generate", _saved(study, tmp_path), "--set", "channel.users=40", "--out", tmp_path / "h.h5") == 0
    file = train(recipe, {"steps": 4, "batch": 4, "validations": 1}, channels=tmp_path / "h.h5", out=tmp_path)
    (split,) = read_checkpoint(file).training["files"]
    assert (split["train"], split["validation"], split["test"]) == ([0, 32], [32, 36], [36, 40])

    study["chain"] = [{"upsampler": {"name": "tiny_models:Gain", "checkpoint": file}}, {"upsampler": "linear"}]
    table = run(load_scenario(study, {"channel.file": tmp_path / "h.h5"}))
    assert table.query("group == 'all'").samples.tolist() == [4, 4]
    with pytest.raises(CsiloopError, match="these very users"):
        run(study)
    assert run(study | {"seed": 2}).samples.max() == 64


def test_a_keras_channel_codec_trains_through_its_bits_and_serves_an_upsampler(recipe, small_system, tmp_path):
    recipe |= {"ue": {"antennas": 2}, "csi_rs": {"mode": "ideal", "step": 6, "snr_db": float("inf")}}
    file = train(recipe, {"method": "tiny_models:LinearCode", "steps": 200, "learning_rate": 0.02}, out=tmp_path)
    system = load_recipe(recipe)
    codec = make_codec("tiny_models:LinearCode", system.gnb.panel, 2, file, rx_antennas=2)
    report = 1e-6 * generate(load_scenario(small_system | {"ue": {"antennas": 2}}))[:8].response()[:, 0, ..., ::6]
    assert codec.encode(report).shape == (8, 16 + 2 * 8 * 5)
    assert np.linalg.norm(codec.decode(codec.encode(report)) - report) < 0.25 * np.linalg.norm(report)

    behind = train(recipe | {"codec": {"name": "tiny_models:LinearCode", "checkpoint": str(file)}}, out=tmp_path)
    assert -30 < read_checkpoint(behind).training["systems"][0]["nmse_db"] < -10
    with pytest.raises(CsiloopError, match="holds LinearCode"):
        make_upsampler("tiny_models:Gain", system.gnb.panel, system.grid, file)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training_users": 10**12}, "the training data needs about"),
        ({"options.normalised": True}, "did you mean 'normalized'"),
        ({"method": "csiloop.components.upsamplers.linear:Linear"}, "cannot be trained"),
        ({"method": "tiny_models:Affine", "srs.enabled": False}, "needs the uplink"),
        ({"codec": "perfect-ev"}, "reports precoders"),
    ],
)
def test_what_cannot_train_is_refused_before_any_file_is_made(recipe, changes, cause, tmp_path):
    with pytest.raises(CsiloopError, match=cause):
        train(recipe, changes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_two_trainings_cannot_take_one_name(recipe, tmp_path):
    with claim_output(tmp_path / "Gain.npz"), pytest.raises(CsiloopError, match="being written by another"):
        train(recipe, out=tmp_path)


def test_systems_that_need_different_networks_are_refused(recipe, tmp_path):
    with pytest.raises(CsiloopError, match="system 1 and system 2"):
        train(recipe | {"system": [{}, {"options": {"normalized": True}}]}, out=tmp_path)


def _saved(document, folder):
    (folder / "study.toml").write_text(tomli_w.dumps(document))
    return folder / "study.toml"


@pytest.mark.parametrize("edited", ["its module", "what it imports"])
def test_a_training_does_not_go_on_after_its_network_has_changed(recipe, edited, tmp_path, monkeypatch):
    import tiny_models

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "edited", raising=False)
    (tmp_path / "edited.py").write_text("import tiny_models\nclass Net(tiny_models.Gain): pass\n")
    recipe |= {"method": "edited:Net"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(record, "draw_losses", Mock(side_effect=KeyboardInterrupt))
        train(recipe, out=tmp_path)
    if edited == "its module":
        (tmp_path / "edited.py").write_text((tmp_path / "edited.py").read_text() + "# changed\n")
    else:
        loss = tiny_models.Gain.training_loss
        monkeypatch.setattr(tiny_models.Gain, "training_loss", lambda *given: 1.01 * loss(*given))
    with pytest.raises(CsiloopError, match="delete it to start afresh"):
        train(recipe, out=tmp_path)


def test_files_beside_a_checkpoint_are_not_touched(recipe, tmp_path):
    mine = ["Gain.lock", "Gain.resume", "Gain.npz.partial", "Gain.png"]
    for name in mine:
        (tmp_path / name).write_text("mine")
    with pytest.raises(CsiloopError, match=r"already holds Gain\.png"):
        train(recipe, out=tmp_path)
    (tmp_path / mine.pop()).unlink()
    train(recipe, {"steps": 2}, out=tmp_path)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * 3


def test_a_chains_codec_and_upsampler_train_together_and_score_in_a_study_as_in_validation(
    small_system, tmp_path, capsys
):
    chain = {
        "name": "Both",
        "codec": "tiny_models:LinearCode",
        "upsampler": {"name": "tiny_models:Affine", "bias": False},
    }
    study = small_system | {
        "csi_rs": {"mode": "ideal", "step": 6, "snr_db": 30},
        "metrics": ["nmse_db"],
        "chain": [chain],
    }
    keys = {"steps": 200, "learning_rate": 0.02, "batch": 32, "training_users": 256, "validations": 2}
    file = train("both", keys, scenario=study, out=tmp_path)
    changes = dict(word.split("=") for word in shlex.split(capsys.readouterr().err.rpartition(" with ")[2])[1::2])
    assert list(changes.values()) == [str(file.with_suffix(".codec.npz")), str(file)]
    validated = read_checkpoint(file).training["systems"][0]["nmse_db"]
    assert validated < -13
    first_weights = trainer.Trainer(load_recipe(file.with_suffix(".toml"))).parts[0].layers[0].network.get_weights()
    for first, last in zip(first_weights, read_checkpoint(file.with_suffix(".codec.npz")).weights, strict=True):
        assert abs(last - first).max() > 0.01
    assert run(load_scenario(study, changes)).value[0] == pytest.approx(validated, abs=2)

    # The chain's own checkpoints are where a later training starts.
    study = load_scenario(study, changes)
    later = train("both", keys | {"steps": 2}, scenario=study, out=tmp_path / "later")
    assert read_checkpoint(later).training["validations"]["0"] == pytest.approx(10 ** (validated / 10), rel=0.01)
    behind = train("both", keys | {"joint": False}, scenario=study, out=tmp_path / "behind")
    assert read_checkpoint(behind).training["recipe"]["codec"]["checkpoint"] == str(file.with_suffix(".codec.npz"))
    assert not behind.with_suffix(".codec.npz").exists()
