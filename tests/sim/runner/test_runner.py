import shlex
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from csiloop.components import CsiloopError, Panel, make_codec, make_upsampler
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.metrics import nmse_db, sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim import generate, load_scenario, run
from csiloop.sim.channels.generating import save_channels
from csiloop.sim.loop.source import ReportSource
from csiloop.sim.scores import catalog as metrics
from csiloop.sim.scores.base import Ratio, Score, Stop
from csiloop.sim.signals.sounding import sound
from csiloop.sim.study import run_study
from csiloop.sim.training.users import describe_split

PCA = {"name": "pca-ad", "components": 2}


def test_scores_equal_the_same_chain_built_by_hand(small, pick):
    scenario = small({"channel.users": 40}, chain=[{"codec": PCA, "upsampler": "ul-wiener"}])
    channels, grid, panel = generate(scenario), scenario.grid, scenario.gnb.panel
    sounding, truth = sound(channels, scenario, 0), channels.response()[:, 0]
    codec, upsampler = make_codec("pca-ad", panel, grid.pilots, components=2), make_upsampler("ul-wiener", panel, grid)
    bits = codec.encode(sounding.pilots)
    estimate = upsampler.estimate(codec.decode(bits), sounding.uplink, 0.01 + codec.distortion(bits), 0.1)
    subbands = np.arange(144) // 48
    expected = {
        "nmse_db": nmse_db(estimate, truth),
        "nmse_feedback_db": nmse_db(codec.decode(bits), sounding.pilots),
        "nmse_upsampling_db": nmse_db(upsampler.estimate(truth[..., ::12], sounding.uplink, 0, 0.1), truth),
        "sgcs": sgcs(subband_precoders(estimate, subbands), subband_precoders(truth, subbands)).mean(),
    }
    table = run(scenario)
    assert list(table) == ["chain", "group", "metric", "value", "ci_low", "ci_high", "samples", "bits"]
    assert {name: pick(table, name).value for name in expected} == pytest.approx(expected, abs=1e-3)
    assert pick(table, "nmse_estimation_db").value == pytest.approx(-20, abs=0.5)
    assert set(table.bits) == {bits.shape[1] + 7}
    low = channels.classes == 0
    assert pick(table, "nmse_db", group="low").samples == low.sum()
    assert pick(table, "nmse_db", group="low").value == pytest.approx(nmse_db(estimate[low], truth[low]), abs=1e-3)


def test_a_genie_gets_shannons_rate_with_matched_filtering(small, pick):
    scenario = small({"link.prg": "subcarrier"}, chain=[{"genie": True}])
    gains = (abs(generate(scenario).response()) ** 2).sum(axis=3)
    table = run(scenario)
    assert pick(table, "spectral_efficiency").value == pytest.approx(np.log2(1 + 10 * gains).mean(), rel=1e-4)
    assert pick(table, "sgcs").value == pytest.approx(1) and table.bits.isna().all()


def test_without_an_upsampler_each_subcarrier_holds_its_nearest_pilot(small, pick):
    scenario = small({"csi_rs.step": 5, "csi_rs.snr_db": np.inf}, chain=[{}])
    truth = generate(scenario).response()[:, 0]
    nearest = np.minimum(5 * np.round(np.arange(144) / 5).astype(int), 140)
    assert pick(run(scenario), "nmse_db").value == pytest.approx(nmse_db(truth[..., nearest], truth), abs=1e-3)


def test_a_chains_own_subbands_do_not_change_the_truth(small, pick):
    chains = [{"name": str(rb), "codec": "perfect-ev", "feedback": {"subband_rb": rb}} for rb in (4, 12)]
    table = run(small({"csi_rs.step": 1, "csi_rs.snr_db": np.inf}, chain=chains))
    assert pick(table, "sgcs", chain="4").value == pytest.approx(1)
    assert pick(table, "sgcs", chain="12").value < 0.97
    assert "nmse_db" not in set(table.metric)


@pytest.mark.parametrize("delay_s", [0, 0.4e-6, 1.8e-6])
def test_the_ue_lines_up_ports_that_sit_on_different_subcarriers(small, delay_s):
    scenario = small({"csi_rs.mode": "nr", "csi_rs.density": 0.5, "gnb.rows": 4})
    beam = np.exp(2j * np.pi * np.random.default_rng(0).random((1, 1, 32, 1)))
    pilots = scenario.grid.measure(beam * np.exp(-2j * np.pi * 15e3 * delay_s * np.arange(144)))
    precoders = ReportSource(scenario.grid, scenario.feedback, rank=1)(pilots)
    assert sgcs(precoders, beam.conj().repeat(3, axis=-1)) > 0.99


def test_ssb_samples_and_a_reused_basis_are_charged(small, pick):
    chains = [
        {"name": "ssb", "upsampler": "lmmse", "ssb": {"enabled": True}},
        {"name": "reuse", "codec": PCA, "sweep": {"codec.basis_period": [1, 4]}},
    ]
    scenario = small({"carrier.resource_blocks": 20, "channel.slots": 4, "channel.speed_kmh": 120}, chain=chains)
    table = run(scenario)
    assert pick(table, "nmse_db", chain="ssb").bits == 64 * (8 * 20 + 240) + 7
    every, fourth = (pick(table, "nmse_feedback_db", **{"codec.basis_period": k}) for k in (1, 4))
    codec = make_codec("pca-ad", Panel(1, 4, 2), 20, components=2, basis_period=4)
    assert (every.bits, fourth.bits) == (codec.num_bits, (codec.num_bits + 3 * codec.update_bits) / 4)
    assert fourth.value > every.value


def test_results_do_not_depend_on_the_block_size(small):
    chains = [{"codec": PCA, "upsampler": "ul-wiener"}, {"codec": "etype2"}]
    scenario = small({"channel.users": 23, "csi_rs.mode": "nr"}, chain=chains, sweep={"link.users": [1, 2]})
    whole = run(scenario)
    pd.testing.assert_frame_equal(run(load_scenario(scenario, {"block_users": 5})), whole, rtol=1e-4)
    assert set(whole.query("metric == 'spectral_efficiency' and group == 'all'").samples) == {23, 22}


def test_a_sweep_computes_nothing_twice(small, monkeypatch):
    from csiloop.components import Codec, Upsampler

    calls = Counter()

    def count(cls, name):
        def counted(self, *arguments, original=getattr(cls, name)):  # noqa: B008
            calls[type(self).__name__, name] += 1
            return original(self, *arguments)

        monkeypatch.setattr(cls, name, counted)

    count(Codec, "encode")
    count(Upsampler, "estimate")
    sweep = {"link.snr_db": [0, 10], "srs.snr_db": [0, 10], "upsampler.threshold": [1, 2, 3]}
    chains = [{"codec": PCA, "upsampler": name} for name in ("linear", "ul-masking")]
    table = run(small(sweep=sweep, chain=chains, metrics=["nmse_db", "spectral_efficiency"]))
    assert len(table.query("group == 'all'")) == 2 * 12 * 2
    assert calls == {("PCAAD", "encode"): 1, ("Linear", "estimate"): 1, ("ULMasking", "estimate"): 2 * 3}


class EveryThirdUserFails(Score):
    stop = Stop("failures", 4)

    def measure(self, run, metrics):
        users = run.channels.user_ids
        return {"failures": Ratio(users % 3 == 0, np.full(len(users), 2)), "bits": users}


@pytest.mark.parametrize("block_users", [3, 7, 40])
def test_a_score_stops_at_the_same_user_whatever_the_blocks(small, pick, monkeypatch, block_users):
    monkeypatch.setitem(metrics.METRICS, "failures", metrics.Metric("Failures", EveryThirdUserFails))
    row = pick(run(small({"channel.users": 40}, metrics=["failures"], block_users=block_users)), "failures")
    assert (row.samples, row.value, row.bits) == (10, 4 / 20, 4.5)


def test_classes_and_ready_layers_join_a_study(small, pick):
    scenario = small()
    layer = make_upsampler("linear", scenario.gnb.panel, scenario.grid)
    scenario = scenario.with_chain("class", upsampler=type(layer)).with_chain("layer", upsampler=layer)
    table = run(scenario)
    assert len({pick(table, "nmse_db", chain=name).value for name in ("linear", "class", "layer")}) == 1
    with pytest.raises(CsiloopError, match="another panel or band"):
        run(load_scenario(scenario, {"gnb.rows": 2}))


def test_what_cannot_run_is_refused_before_anything_is_written(small, tmp_path):
    with pytest.raises(CsiloopError, match="components should be a valid integer, not 'two'"):
        run(small(chain=[{"codec": PCA | {"components": "two"}}]), tmp_path / "out")
    with pytest.raises(CsiloopError, match=r"needs about [\d,]+ GB"):
        huge = {"channel.slots": 8000, "gnb.columns": 256, "channel.users": 1000}
        run(small(huge, block_users=1000), tmp_path / "out")
    with pytest.raises(CsiloopError, match="train one with") as error:
        run(load_scenario("aliasing", {"gnb.rows": 3, "chain": [{"codec": "csinet"}]}), tmp_path / "out")
    command = shlex.split(str(error.value).partition("with: ")[2])
    assert command == ["csiloop", "train", "csinet", "--scenario", "aliasing", "--set", "gnb.rows=3"]
    assert not (tmp_path / "out").exists()


def test_a_channel_file_replaces_the_system_and_misfits_are_skipped(small, pick, tmp_path):
    file = save_channels(small(), tmp_path / "drop.h5")
    changes = {"channel.file": file, "chain": [{"upsampler": "linear"}, {"codec": PCA | {"components": 99}}]}
    results, _ = run_study(load_scenario("upsamplers", changes))
    assert "panel" not in results.table and set(results.table.chain) == {"linear"}
    assert results.notes[0].startswith("Skipped 'pca-ad'") and "99" in results.notes[0]
    drawn = pick(run(small({"csi_rs.snr_db": np.inf})), "nmse_db")
    assert pick(results.table, "nmse_db")[["value", "samples"]].tolist() == pytest.approx([drawn.value, 12], abs=1e-3)
    few = load_scenario("aliasing", {"channel.file": file, "channel.users": 3, "chain": [{"upsampler": "linear"}]})
    assert set(run(few).metric) == {"nmse_db", "sgcs"}
    with pytest.raises(CsiloopError, match="the channel file decides"):
        load_scenario("upsamplers", {"channel.file": file, "gnb.rows": 2})


@pytest.mark.parametrize("as_layer", [False, True])
def test_users_that_a_checkpoint_was_trained_on_are_never_scored(small, pick, tmp_path, as_layer):
    scenario = small({"channel.users": 30, "csi_rs.snr_db": np.inf}, metrics=["nmse_db"])
    file, checkpoint = save_channels(scenario, tmp_path / "drop.h5"), tmp_path / "mine.npz"
    with open(checkpoint, "wb") as stream:
        replace(read_checkpoint("wiener-net"), training={"files": [describe_split(file)]}).write(stream)
    panel, grid = scenario.gnb.panel, scenario.grid
    mine = (
        make_upsampler("wiener-net", panel, grid, checkpoint)
        if as_layer
        else {"name": "wiener-net", "checkpoint": checkpoint}
    )
    scenario = scenario.with_chain("mine", upsampler=mine)
    table = run(load_scenario(scenario, {"channel.file": file}))
    truth = generate(scenario)[27:].response()[:, 0]
    held_out = nmse_db(make_upsampler("linear", panel, grid).estimate(truth[..., ::12]), truth)
    assert pick(table, "nmse_db", chain="linear").value == pytest.approx(held_out, abs=1e-3)
    assert pick(table, "nmse_db", chain="mine").samples == 3
    with pytest.raises(CsiloopError, match="trained on these very users"):
        run(scenario)


def test_empty_intervals_and_long_delays_are_noted(small):
    def notes(changes):
        return " ".join(run_study(small(changes, metrics=["nmse_db"]))[0].notes)

    cdl = {"channel.model": "cdl-c", "channel.users": 100}
    assert notes(cdl) == ""
    assert "too few users" in notes(cdl | {"channel.users": 99})
    long_delays = notes(cdl | {"channel.delay_spread_ns": 6000})
    assert "cyclic prefix" in long_delays and "alias limit" in long_delays


def test_rho_is_the_mean_cosine_of_the_channel_vectors(small, pick):
    scenario = small({"csi_rs.snr_db": np.inf}, chain=[{}], metrics=["rho"])
    truth = generate(scenario).response()[:, 0, 0]
    held = truth[..., np.minimum((np.arange(144) + 5) // 12 * 12, 132)]
    cosines = abs((held.conj() * truth).sum(axis=1)) / np.linalg.norm(held, axis=1) / np.linalg.norm(truth, axis=1)
    assert pick(run(scenario), "rho").value == pytest.approx(cosines.mean(), abs=1e-5)


def test_each_point_of_a_sweep_equals_a_study_of_that_point_alone(small):
    """Whatever the points share through the caches, each must get what it would have got by itself."""
    sweep = {"csi_rs.mode": ["nr", "ideal"], "csi_rs.snr_db": [0, 20], "srs.snr_db": [-10, 20], "link.rank": [1, 2]}
    sweep |= {"feedback.average": ["covariance", "channel"], "link.prg": [2, "wideband"], "feedback.reports": [2, 4]}
    chains = [
        {"codec": "perfect-ev"},
        {"codec": PCA, "upsampler": "ul-masking"},
        {"name": "memory", "codec": {"name": "pca-ev", "basis_period": 2}},
    ]
    system = {"channel.model": "cdl-c", "channel.delay_spread_ns": 2000, "channel.users": 2, "channel.slots": 4}
    system |= {"channel.speed_kmh": 100, "ue.antennas": 2, "carrier.resource_blocks": 8, "gnb.columns": 2}
    whole = run(small(system, chain=chains, sweep=sweep))
    rng = np.random.default_rng(0)
    last = {key: values[-1] for key, values in sweep.items()}
    for point in [last, *({key: values[rng.integers(2)] for key, values in sweep.items()} for _ in range(5))]:
        alone = run(small(system | point, chain=chains))
        in_sweep = whole[np.logical_and.reduce([whole[key].astype(str) == str(point[key]) for key in sweep])]
        np.testing.assert_allclose(in_sweep[["value", "bits"]], alone[["value", "bits"]], rtol=1e-5)


def test_ranks_share_their_eigenvectors_and_budgets_their_prediction(small, monkeypatch):
    from csiloop.components import Predictor

    calls, step, precoders = Counter(), Predictor.step, ReportSource.precoders
    monkeypatch.setattr(Predictor, "step", lambda *given: calls.update(["step"]) or step(*given))
    monkeypatch.setattr(ReportSource, "precoders", lambda *given: calls.update(["precoders"]) or precoders(*given))
    system = {"channel.users": 2, "channel.slots": 3, "feedback.lost_share": 0.4, "feedback.round_trip_ms": 1}
    run(small(system | {"ue.antennas": 2}, chain=[{"codec": "perfect-ev"}], sweep={"link.rank": [1, 2]}))
    tracking = small(system, chain=[{"codec": "entropy-track"}], metrics=["sgcs"])
    both = run(load_scenario(tracking, {"sweep": {"codec.bits": [40, 60]}}))
    assert calls == {"precoders": 1, "step": 3}
    alone = run(load_scenario(tracking, {"codec.bits": 60}))
    np.testing.assert_array_equal(both[both["codec.bits"] == 60].value, alone.value)
