"""Release 17 in the loop: the gNB's ports, the UE's weights, and what a study charges for them."""

from dataclasses import replace

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power
from csiloop.components.metrics import sgcs
from csiloop.components.precoders import orthonormal_layers
from csiloop.sim import generate, run
from csiloop.sim.channels.paths import PathChannels, Paths
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.loop.beamforming import Beamforming
from csiloop.sim.loop.run import LoopRun
from csiloop.sim.scenario.expansion import expand
from csiloop.sim.scores import link_inputs
from csiloop.sim.scores.accuracy import Similarity
from csiloop.sim.scores.setup import Setup
from csiloop.sim.signals.sounding import sound

QUIET = {"csi_rs": {"snr_db": np.inf}, "srs": {"snr_db": np.inf}}
SUB_ARRAYS = {"rows": 4, "subarray_rows": 4, "spacing_wavelengths": (0.5, 0.8), "electrical_tilt_deg": 102}


def of_paths(system, paths, offset_s=0.0, users=4):
    """Channels with paths of (cosine across, cosine up, delay), whose phases differ between the links."""
    gnb, rng = system.gnb, np.random.default_rng(0)
    across, up, delays_s = np.array(paths).T
    columns, rows = np.divmod(np.arange(gnb.rows * gnb.columns), gnb.rows)
    wavelengths = np.outer(gnb.spacing_wavelengths[0] * columns, across)
    wavelengths -= np.outer(gnb.spacing_wavelengths[1] * gnb.subarray_rows * rows, up)

    def link(carrier_ghz, late_s):
        steering = np.exp(2j * np.pi * wavelengths * carrier_ghz / system.carrier.downlink_ghz)
        gains = np.exp(2j * np.pi * rng.random((users, 1, 1, 2, 1, len(paths)))) * steering / len(paths) ** 0.5
        gains = gains.reshape(users, 1, 1, -1, len(paths)).astype(np.complex64)
        return Paths(gains, np.tile(delays_s + late_s, (users, 1)))

    links = link(system.carrier.downlink_ghz, 0), link(system.carrier.uplink_ghz, offset_s)
    return PathChannels(gnb.panel, system.carrier, np.zeros(1), np.arange(users), np.zeros(users), *links)


def beams_of(channels, system, ports=32):
    sounding = sound(channels, system, 0)
    return Beamforming.of(system, ports).choose(sounding.uplink, sounding.uplink_noise_var)[0]


@pytest.mark.parametrize("gnb", [{}, {"rows": 4, "columns": 16}, SUB_ARRAYS])
def test_one_path_arrives_on_the_first_port_at_delay_0_with_the_whole_array_gain(gnb):
    system = Setup(gnb=gnb, **QUIET)
    channels = of_paths(system, [(0.83, -0.3, 1.234e-6)])
    pilots = sound(channels, system, 0).beamformed_pilots(beams_of(channels, system))
    at_delay_0 = power(pilots[:, 0, [0, 16]].mean(axis=-1))
    assert at_delay_0 == pytest.approx(system.gnb.panel.ports / 2, rel=0.06)


@pytest.mark.parametrize("csi_rs", [{}, {"density": 0.25}, {"mode": "ideal"}])
def test_ports_are_orthonormal_at_the_pilots_and_have_the_noise_of_an_antenna_port(csi_rs):
    system = Setup(channel={"model": "random-paths", "users": 4}, csi_rs=csi_rs | {"snr_db": 7})
    channels, tones = generate(system), np.array(system.comb)
    beams = beams_of(channels, system)
    sent = beams.panel_weights(np.tile(np.eye(32, dtype=np.complex64)[..., None], (4, 1, 1, len(tones))), tones)
    overlaps = np.einsum("uapk,ubpk->uab", sent.conj(), sent) / len(tones)
    np.testing.assert_allclose(overlaps, np.tile(np.eye(32), (4, 1, 1)), atol=0.01)
    quiet = system.model_copy(update={"csi_rs": system.csi_rs.model_copy(update={"snr_db": np.inf})})
    noisy, clean = (sound(channels, each, 0).beamformed_pilots(beams) for each in (system, quiet))
    assert power(noisy - clean).mean() == pytest.approx(10**-0.7, rel=0.07)
    if csi_rs == {"mode": "ideal"}:
        truth = channels.response("downlink", tones)[:, 0]
        np.testing.assert_allclose(clean, np.einsum("urpk,uapk->urak", truth, sent), atol=1e-3)


def test_the_ports_follow_the_srs_and_nothing_of_the_downlink():
    system = Setup(channel={"model": "random-paths", "users": 4})
    channels, stage = generate(system), Beamforming.of(system, 16)
    others = channels[::-1]
    ours, other_downlink, other_uplink = (
        stage(sound(replace(channels, **links), system, 0), None)[0].beams
        for links in ({}, {"downlink": others.downlink}, {"uplink": others.uplink})
    )
    assert all(map(np.array_equal, ours, other_downlink))
    assert not np.array_equal(ours.turns, other_uplink.turns)


def test_a_path_that_the_newest_srs_missed_is_remembered():
    system = Setup(**QUIET)
    earlier, newest = (sound(of_paths(system, [path]), system, 0) for path in [(0.5, 0, 2e-6), (-0.5, 0, 0)])
    stage = Beamforming.of(system, 8)
    for state, share in ((None, 0), (stage(earlier, None)[1], 1)):
        pilots = earlier.beamformed_pilots(stage(newest, state)[0].beams)
        assert power(pilots.mean(axis=-1)).sum(axis=(1, 2)) / 32 == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"combination": 5}, {"combination": 6, "delay_window": 4}, {"ports": 16}, {"name": "port-pvq"}]
)
@pytest.mark.parametrize(("density", "offset_s"), [(1, 250e-9), (0.25, -250e-9)])
def test_a_few_paths_are_reported_whole_whatever_the_timing_offset(options, density, offset_s):
    # Two paths share a beam, and the last lies past the alias limit of density 1/4.
    paths = [(0.3, 0.1, 0), (0.3, 0.1, 0.6e-6), (-0.55, -0.2, 1.9e-6)]
    setup = Setup(codec={"name": "fetype2"} | options, csi_rs={"density": density})
    channels = of_paths(setup, paths, offset_s)
    (knowledge,) = LoopRun(setup, channels).reports(range(1))
    np.testing.assert_allclose(np.linalg.norm(knowledge.decoded, axis=2), 1, atol=1e-5)
    assert sgcs(knowledge.decoded, channels.response("downlink")[:, 0, ..., 6::12].conj()).mean() > 0.85
    assert Similarity.of(setup).measure(LoopRun(setup, channels), {"sgcs"})["sgcs"].mean() > 0.85


def test_more_ports_than_the_pilots_can_tell_apart_do_no_harm():
    keys = {"gnb": {"rows": 1, "columns": 1}, "carrier": {"resource_blocks": 4}, "csi_rs": {"density": 0.25}}
    setup = Setup(codec={"name": "fetype2", "ports": 16}, **keys)
    loop_run = LoopRun(setup, of_paths(setup, [(0, 0, 0)]))
    assert Similarity.of(setup).measure(loop_run, {"sgcs"})["sgcs"].min() > 0.9


def test_cqi_rests_on_the_gains_that_the_gnbs_precoders_have():
    channel = {"model": "random-paths", "users": 4, "slots": 9}
    setup = Setup(codec={"name": "fetype2"}, channel=channel, ue={"antennas": 2}, **QUIET)
    loop_run, timeline = LoopRun(setup, generate(setup), rank=2), Timeline.plan(setup, setup.link)
    assumed = np.einsum("lluk->luk", link_inputs.assumed_gains(loop_run, timeline, setup.link, 2)[:, :, :, 0]).real
    precoders = orthonormal_layers(loop_run.reports(range(1))[0].decoded)
    true = power(np.einsum("urpk,ulpk->lukr", loop_run.truth(0)[..., 6::12], precoders)).sum(axis=-1) / 2
    assert np.abs(assumed - true).mean() < 0.1 * true.mean()


@pytest.mark.parametrize(
    ("gnb", "options", "density", "elements"),
    [
        ({"rows": 4, "columns": 16}, {}, 1, 4 * 32 * 52),
        ({"rows": 4, "columns": 16}, {"ports": 16}, 0.25, 4 * 16 * 13),
        ({"rows": 1, "columns": 5}, {}, 1, 4 * 8 * 52),
    ],
)
def test_each_user_is_charged_its_own_csi_rs_and_none_the_cells(gnb, options, density, elements):
    keys = {"gnb": gnb, "csi_rs": {"density": density}, "link": {"users": 4}, "channel": {"slots": 9}}
    setup = Setup(codec={"name": "fetype2"} | options, **keys)
    timeline = Timeline.plan(setup, setup.link)
    assert timeline.data_elements * timeline.slots_per_s == pytest.approx(1000 * (52 * 120 - elements / 5))


def test_chains_and_sweep_points_do_not_take_each_others_ports(small, pick):
    chains = [{"name": str(ports), "codec": {"name": "fetype2", "ports": ports}} for ports in (8, 16)]
    table = run(small(chain=chains, sweep={"srs.snr_db": [-30, 10]}, metrics=["sgcs"]))
    alone = run(small({"srs.snr_db": 10, "block_users": 5}, chain=chains[1:], metrics=["sgcs"]))
    deaf, few, many = (
        pick(table, "sgcs", chain=chain, **{"srs.snr_db": snr_db})["value"]
        for chain, snr_db in (("16", -30), ("8", 10), ("16", 10))
    )
    assert deaf < few < many == pytest.approx(pick(alone, "sgcs")["value"], abs=1e-6)


def test_every_score_runs_with_two_ranks_and_lost_reports(small, pick):
    metrics = ["sgcs", "spectral_efficiency", "throughput_mbps", "reported_rank", "gnb_state_bytes", "encoder_flops"]
    keys = {"channel.slots": 44, "channel.users": 4, "ue.antennas": 2, "link.rank": 2, "link.users": 2}
    keys |= {"feedback.lost_share": 0.3, "feedback.scored_at": "use", "link.snr_db": 20}
    table = run(small(keys, chain=[{"codec": "fetype2"}, {"codec": "perfect-ev"}], metrics=metrics))
    ours, bound = (
        {name: pick(table, name, chain=chain)["value"] for name in metrics} for chain in table.chain.unique()
    )
    assert all(0.5 * bound[name] < ours[name] < bound[name] for name in metrics[:3])
    assert ours["reported_rank"] > 1 and ours["gnb_state_bytes"] > 0 and ours["encoder_flops"] > 0


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ({"predictor": "ar"}, "takes no predictor"),
        ({"srs": {"enabled": False}}, "needs the uplink"),
        ({"link": {"precoder": "random"}}, "no CQI"),
        ({"codec": {"name": "fetype2", "ports": 128}}, "not 128"),
    ],
)
def test_what_port_selection_cannot_do_is_refused(small, chain, message):
    with pytest.raises(CsiloopError, match=message):
        expand(small(chain=[{"codec": "fetype2"} | chain]))
