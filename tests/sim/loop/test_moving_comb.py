import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel
from csiloop.components.metrics import nmse_db
from csiloop.sim import generate, run
from csiloop.sim.loop.messages import LoopState
from csiloop.sim.loop.moving_comb.alignment import likeliest_turns, ramps
from csiloop.sim.loop.moving_comb.comb_filter import CombFilter
from csiloop.sim.loop.moving_comb.window import Lags
from csiloop.sim.signals.csi_rs import comb_blocks
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound
from csiloop.sim.study import run_study
from csiloop.sim.training.recipe import TrainingSystem

PANEL, BLOCK_HZ = Panel(1, 4, 2), 180e3
MOVING = {"csi_rs.density": 0.25, "csi_rs.moving_comb": True, "channel.users": 4, "channel.slots": 8}


def three_paths(rng, blocks, delays_us, doppler, occasions, jitter_s=40e-9):
    """Plane waves as a UE sees them, with a new phase and timing each time: [occasion, user, rx, port, block]."""
    steering = np.exp(2j * np.pi * (rng.random((3, 1, 1)) * np.arange(4) + rng.random((3, 2, 1)))).reshape(3, 8)
    gains = np.array([0.6, 1, 0.5]) * np.exp(2j * np.pi * doppler * np.outer(np.arange(occasions), [1, -0.4, 0.3]))
    waves = np.exp(-2j * np.pi * BLOCK_HZ * 1e-6 * np.outer(delays_us, np.arange(blocks)))
    timing = rng.uniform(-jitter_s, jitter_s, (occasions, 1)) * BLOCK_HZ * np.arange(blocks)
    turns = np.exp(2j * np.pi * (rng.random((occasions, 1)) - timing))
    return np.einsum("tl,lp,lb,tb->tpb", gains, steering, waves, turns)[:, None, None].astype(np.complex64)


def joined(channel, period, noise_var=0.0):
    stage, state = CombFilter(PANEL, Lags(channel.shape[-1], period), BLOCK_HZ, 40e-9), None
    for occasion, now in enumerate(channel):
        band, state = stage(now[..., comb_blocks(period, occasion)], state, np.full(len(now), noise_var))
    return band


@pytest.mark.parametrize(
    ("blocks", "period", "doppler"),
    [(52, 2, 0.03), (52, 3, 0.3), (51, 4, 0.25), (52, 6, 0.03), (52, 8, 0.03), (133, 4, 0.03)],
)
def test_paths_past_the_alias_limit_are_recovered_in_the_newest_phase_and_timing(blocks, period, doppler):
    # The strongest path is the late one, which a fixed comb would take for an early one.
    alias_limit_us = 1e6 / BLOCK_HZ / period
    channel = three_paths(np.random.default_rng(period), blocks, [0, 1.13 * alias_limit_us, 0.4], doppler, 24)
    assert nmse_db(joined(channel, period), channel[-1]) < -20


def test_alignment_finds_the_newest_turn_and_mends_the_earlier_ones():
    rng = np.random.default_rng(0)
    ages, positions = np.repeat(np.arange(4), 12), np.tile(np.linspace(-0.5, 0.5, 12), 4)[None]
    true = rng.uniform(-2, 2, (2, 4))
    # Under a prior of one flat path, all that is not constant is unlikely.
    seen = ramps(true, ages, positions)
    misfit = 1e3 * (np.eye(48) - 1 / 48) * seen.conj()[..., None] * seen[:, None]
    start = true + rng.uniform(-0.3, 0.3, true.shape) + [[2, 0, 0, 0], [-1.5, 0, 0, 0]]
    error = likeliest_turns(misfit, start, ages, positions, most_slope=2.4) - true
    assert abs(np.exp(1j * (error - error[:, :1])) - 1).max() < 0.03


def test_the_filter_ignores_scale_and_other_users_and_survives_silence():
    rng = np.random.default_rng(0)
    one, other = (three_paths(rng, 24, [0, 2, 0.4], 0.03, 6) for _ in range(2))
    together = joined(np.concatenate([other, 1e-12 * one, 0 * one], axis=1), 4)
    assert nmse_db(1e12 * together[1:2], joined(one, 4)) < -40
    assert not together[2].any()


@pytest.mark.parametrize("period", [2, 3, 4, 6, 8])
def test_the_pieces_of_any_band_cover_it_and_see_the_same_comb(period):
    for blocks in range(period, 276):
        lags = Lags(blocks, period)
        assert not (lags.starts % period).any() and lags.starts[-1] + lags.width == blocks and lags.width < 64
        np.testing.assert_array_equal(lags.whole_band(lags.starts[:, None] + np.arange(lags.width)), range(blocks))


def test_the_filter_removes_noise_and_leaves_its_state_alone():
    rng = np.random.default_rng(1)
    channel = three_paths(rng, 52, [0, 2, 0.4], 0.01, 16)
    noisy = (channel + rng.normal(size=(*channel.shape, 2)) @ [1, 1j] * 0.5**0.5).astype(np.complex64)
    assert nmse_db(joined(noisy, 4, 1.0), channel[-1]) < nmse_db(noisy[-1], channel[-1]) - 6
    stage = CombFilter(PANEL, Lags(52, 4), BLOCK_HZ, 40e-9)
    _, state = stage(noisy[0][..., comb_blocks(4, 0)], None, np.ones(1))
    before = [part.copy() for part in state]
    _, after = stage(noisy[1][..., comb_blocks(4, 1)], state, np.ones(1))
    np.testing.assert_equal(list(state), before)
    assert [(part.shape, part.dtype) for part in after] == [(part.shape, part.dtype) for part in before]


@pytest.mark.parametrize("mode", ["nr", "ideal"])
@pytest.mark.parametrize("period", [2, 3, 4, 6, 8])
def test_each_resource_block_is_sounded_and_charged_once_a_period(mode, period):
    csi_rs = {"mode": mode, "density": 1 / period, "moving_comb": True, "snr_db": np.inf}
    system = System(channel={"model": "random-paths", "users": 1}, gnb={"rows": 1, "columns": 8}, csi_rs=csi_rs)
    sounding = sound(generate(system), system, 0)
    assert system.grid.downlink == tuple(range(0, 624, 12))
    assert system.pilot_elements(4) == pytest.approx(16 * 52 / period)
    blocks = [np.arange(52)[comb_blocks(period, occasion)] for occasion in range(3 * period)]
    assert sorted(np.concatenate(blocks[2 * period :])) == list(range(52))
    assert set(np.diff(blocks[1])) == {period}
    np.testing.assert_allclose(sounding.comb_pilots(1), system.grid.measure(sounding.truth)[..., blocks[1]], atol=1e-4)
    with pytest.raises(CsiloopError, match="comb_pilots"):
        _ = sounding.pilots


def test_at_density_1_there_is_nothing_to_move(small):
    assert run(small({"csi_rs.moving_comb": True})).equals(run(small()))


@pytest.mark.parametrize(
    "chain", [{}, {"codec": "type1"}, {"predictor": "ar", "codec": "pca-ad", "upsampler": "lmmse"}]
)
def test_a_study_moves_the_comb_with_each_report_as_stepping_does(small, loop_run, chain):
    # Every fourth snapshot would meet the same comb, if it moved with the snapshots.
    study, state, snapshots = (
        loop_run(small(MOVING | {"channel.slots": 20}, chain=[chain])),
        LoopState(),
        range(0, 20, 4),
    )
    assert study.system.csi_rs.impairments
    for occasion, (snapshot, in_study) in enumerate(zip(snapshots, study.reports(snapshots), strict=True)):
        sounding, asked = sound(study.channels, study.system, snapshot), []

        class Listener:
            noise_var, uplink_noise_var, ssb = sounding.noise_var, sounding.uplink_noise_var, None

            def comb_pilots(self, occasion, sounding=sounding, asked=asked):
                asked.append(occasion)
                return sounding.comb_pilots(occasion)

        stepped, state = study.loop.step(Listener(), state)
        np.testing.assert_allclose(in_study.decoded, stepped.decoded, atol=1e-3)
        assert asked == [occasion]


def test_chains_share_the_filter_whether_or_not_its_results_fit_in_memory(small, monkeypatch):
    chains = [{"codec": "type1"}, {"predictor": "ar", "codec": "type1"}, {"upsampler": "lmmse"}]
    scenario = small(MOVING | {"feedback.lost_share": 0.2}, chain=chains, metrics=["sgcs", "spectral_efficiency"])
    kept = run(scenario, workers=1)
    monkeypatch.setattr("csiloop.sim.loop.cache.KEPT_BYTES", 0)
    np.testing.assert_allclose(run(scenario, workers=1)["value"], kept["value"], rtol=1e-4)


def test_every_score_sees_the_joined_pilots_and_the_filters_cost(small, pick, loop_run):
    metrics = ["nmse_estimation_db", "nmse_db", "nmse_feedback_db", "nmse_upsampling_db", "variance_captured"]
    metrics += ["predictor_flops", "predictor_ms", "ue_state_bytes", "sgcs"]
    chains = [
        {"name": name, "codec": "pca-ad", "upsampler": "lmmse", "csi_rs": {"moving_comb": name == "moving"}}
        for name in ("fixed", "moving")
    ]
    keys = MOVING | {"csi_rs.mode": "nr", "csi_rs.density": "1/6", "carrier.resource_blocks": 24, "feedback.reports": 1}
    keys = {key: value for key, value in keys.items() if key != "csi_rs.moving_comb"} | {"channel.slots": 16}
    results, _ = run_study(small(keys, chain=chains, metrics=metrics))
    assert sum("moving CSI-RS comb is beyond today's standard" in note for note in results.notes) == 1

    def value(metric, chain="moving"):
        return pick(results.table, metric, chain=chain)["value"]

    study = loop_run(small(keys, chain=chains[1:]))
    sounding, pilots = study.sounding(15), study.estimates(range(16))[-1][:, 0]
    wanted = sounding.impaired(sounding.clean_pilots)
    assert value("nmse_estimation_db") == pytest.approx(nmse_db(pilots, wanted), abs=0.01)
    assert value("sgcs") > value("sgcs", "fixed") + 0.05
    assert value("predictor_flops") > 1e6 and value("predictor_ms") > 0
    assert value("ue_state_bytes") > 2 * 8 * 24 * 8 > value("ue_state_bytes", "fixed")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"csi_rs.step": 24}, "no step or virtual_pilots"),
        ({"csi_rs.virtual_pilots": 8}, "no step or virtual_pilots"),
        ({"carrier.resource_blocks": 3}, "needs 4 resource blocks"),
        ({"chain": [{"codec": "fetype2"}]}, "port selection takes no csi_rs.moving_comb"),
    ],
)
def test_a_comb_that_cannot_move_is_refused(small, keys, reason):
    chain = keys.get("chain", [{}])
    with pytest.raises(CsiloopError, match=reason):
        run(small(MOVING | {key: value for key, value in keys.items() if key != "chain"}, chain=chain))


def test_training_is_sent_to_density_1():
    with pytest.raises(ValueError, match=r"train it at csi_rs\.density = 1"):
        TrainingSystem(csi_rs={"density": 0.5, "moving_comb": True})
