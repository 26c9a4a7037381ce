import gc
import weakref

import numpy as np
import pytest

from csiloop.components import ChannelCodec, CsiloopError, PrecoderCodec, Predictor
from csiloop.components.feedback.bits import pack_floats, unpack_floats
from csiloop.components.metrics import sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.sim import run
from csiloop.sim.link.timeline import Timeline
from csiloop.sim.loop.prediction import IntervalPrecoders, TimeOfUse, interval_times
from csiloop.sim.loop.source import ReportSource
from csiloop.sim.scenario.expansion import expand
from csiloop.sim.scores import link_inputs
from csiloop.sim.scores.downlink import Throughput

USE = TimeOfUse(delay=4, slots=5)
MOVING = {"channel.slots": 59, "channel.speed_kmh": 30, "feedback.scored_at": "use"}


class Clock(Predictor):
    """Multiplies the newest estimate by 1 + the time that it is asked for."""

    def predict(self, state, ahead):
        return state.history[:, 0] * (1 + ahead)


class Extrapolating(ChannelCodec):
    """Sends the estimate exactly, and marks each time in the same way."""

    has_memory = predicts = True

    def __init__(self, panel, frequencies, ahead=0):
        super().__init__(panel, frequencies)
        self.ahead = ahead

    @property
    def num_bits(self):
        return 64 * self.panel.ports * self.frequencies

    def encode_step(self, report, state=None, noise_var=0.0):
        return pack_floats(report), report

    def decode_step(self, bits, state=None, uplink=None):
        report = unpack_floats(bits).reshape(len(bits), 1, self.panel.ports, -1)
        return self.at(report, self.ahead), report

    def at(self, state, ahead):
        return state * (1 + ahead)


class FiveIntervals(PrecoderCodec):
    """Sends the precoders of five intervals exactly."""

    intervals = 5

    @property
    def num_bits(self):
        return 64 * self.panel.ports * self.frequencies * self.intervals

    def to_bits(self, report):
        return pack_floats(report)

    def from_bits(self, bits, uplink):
        return unpack_floats(bits).reshape(len(bits), 1, self.panel.ports, -1)


def value(table, chain, metric="sgcs"):
    return table.query("chain == @chain and metric == @metric and group == 'all'").value.item()


def test_the_times_of_use_of_the_standards_study():
    assert USE.ahead == 1.2 and list(USE.snapshots) == [4, 5, 6, 7, 8]
    np.testing.assert_allclose(interval_times(USE.ahead, 5), np.arange(4, 9) / 5)
    assert [USE.interval_of_slots(n).tolist() for n in (1, 2, 5)] == [[0] * 5, [0, 0, 1, 1, 1], [0, 1, 2, 3, 4]]
    assert min(interval_times(0, 4)) == 0


@pytest.mark.parametrize(
    "chain, times",
    [
        ({"predictor": Clock}, [0.8, 1, 1.2, 1.4, 1.6]),
        ({"predictor": {"name": Clock, "ahead": 3}}, [2.6, 2.8, 3, 3.2, 3.4]),
        ({"codec": Extrapolating}, [0.8, 1, 1.2, 1.4, 1.6]),
        ({"predictor": Clock, "codec": Extrapolating}, [1.2]),
    ],
)
def test_each_stage_is_asked_for_the_time_of_use_once(small, loop_run, chain, times):
    study = loop_run(small({"channel.slots": 6}, chain=[chain]))
    knowledge = study.reports(range(0, 6, 5), use=USE)[1]
    wanted = np.multiply.outer(1 + np.array(times), study.sounding(5).pilots).swapaxes(0, 1)
    np.testing.assert_allclose(knowledge.report.values, wanted, atol=1e-4)


def test_each_intervals_precoder_suits_all_the_slots_that_use_it(small):
    scenario, rng = small(), np.random.default_rng(0)
    source = ReportSource(scenario.grid, scenario.feedback, rank=1)
    estimates = (rng.normal(size=(3, 5, 1, 8, 12, 2)) @ [1, 1j]).astype(np.complex64)
    rows = estimates[:, 2:, 0, :, :4].swapaxes(2, 3).reshape(3, -1, 8)
    strongest = np.linalg.svd(rows)[2][:, 0]
    later_half = IntervalPrecoders(source, 2)(estimates)[:, 1, 0, :, 0]
    np.testing.assert_allclose(abs((strongest * later_half).sum(axis=-1)), 1, atol=1e-4)
    assert IntervalPrecoders(source, 8)(estimates).shape == (3, 8, 1, 8, 3)


def test_scored_at_use_is_the_similarity_with_each_slot_that_uses_the_report(small, loop_run):
    scenario = small(MOVING | {"channel.slots": 14, "csi_rs.mode": "ideal"}, chain=[{"codec": "perfect-ev"}])
    study, setup = loop_run(scenario), scenario
    truth, subbands = study.channels.response("downlink"), setup.feedback.subbands(setup.grid)[1]
    wanted = [
        sgcs(study.loop.source(study.sounding(report).pilots), subband_precoders(truth[:, report + later], subbands))
        for report in (0, 5)
        for later in range(4, 9)
    ]
    table = run(scenario.model_copy(update={"metrics": ("sgcs", "sgcs_layer")}))
    assert value(table, "perfect-ev") == pytest.approx(np.mean(wanted), abs=1e-4)
    assert value(table, "perfect-ev", "sgcs_layer") == value(table, "perfect-ev")


def test_prediction_pays_at_the_time_of_use_and_more_with_a_precoder_for_each_slot(small):
    chains = [
        {"name": "held", "codec": "perfect-ev"},
        {"name": "predicted", "predictor": "ar", "codec": "perfect-ev"},
        {"name": "each slot", "predictor": "ar", "codec": FiveIntervals},
    ]
    table = run(small(MOVING | {"feedback.reports": 2}, chain=chains, metrics=["sgcs", "spectral_efficiency"]))
    for metric in ("sgcs", "spectral_efficiency"):
        held, predicted, each_slot = (value(table, chain["name"], metric) for chain in chains)
        assert held < predicted < each_slot


def test_one_wiener_filter_serves_all_slots_of_a_report_as_well_as_one_for_each(small, loop_run):
    keys = MOVING | {"csi_rs.impairments": False}
    study = loop_run(small(keys, chain=[{"predictor": "doppler", "upsampler": "ul-wiener"}]))
    knowledge, sounding = study.reports(range(0, 51, 5), use=USE)[-1], study.sounding(50)
    for slot in range(5):
        apart = study.loop_for(USE).upsample(knowledge.report, sounding.uplink, sounding.uplink_noise_var, None, slot)
        errors = [squared_error_ratio(band, study.truth(54 + slot)).mean() for band in (knowledge.csi_in(slot), apart)]
        assert errors[0] == pytest.approx(errors[1], rel=0.05)


def test_the_downlink_gets_each_slots_own_directions(small, loop_run):
    setup = small(MOVING, chain=[{"predictor": "ar", "codec": FiveIntervals}])
    study, timeline = loop_run(setup), Timeline.plan(setup, setup.link)
    modes = link_inputs.modes(study, timeline, setup.link, 1)[:, -1, :, 0, 0]
    reported = study.reports(timeline.reports, use=USE)[-1].report.values[:, :, 0, :, 0]
    np.testing.assert_allclose(abs((modes * reported).sum(axis=-1)), 1, atol=1e-4)
    assert abs((modes[:, 0] * reported[:, -1]).sum(axis=-1)).mean() < 0.99


def test_no_report_depends_on_a_later_channel(small, loop_run):
    short, long = (
        loop_run(small(MOVING, chain=[{"predictor": "ar", "codec": "etype2"}])).reports(range(0, last, 5), use=USE)
        for last in (20, 50)
    )
    for ours, theirs in zip(short, long, strict=False):
        np.testing.assert_allclose(ours.decoded, theirs.decoded, atol=1e-5)


@pytest.mark.parametrize(
    "chain, keys, impaired",
    [
        ({"codec": "pca-ad"}, {}, False),
        ({"codec": "pca-ad"}, {"csi_rs.impairments": True}, True),
        ({"codec": {"name": "pca-ad", "basis_period": 2}}, {}, True),
        ({"predictor": "ar"}, {}, True),
        ({"predictor": "ar"}, {"csi_rs.impairments": False}, False),
    ],
)
def test_a_chain_with_memory_meets_a_new_phase_at_every_occasion(small, loop_run, chain, keys, impaired):
    study = loop_run(small(keys | {"channel.slots": 2, "csi_rs.snr_db": np.inf}, chain=[chain]))
    assert np.allclose(study.sounding(1).pilots, study.sounding(1).clean_pilots, atol=0.05) != impaired


def test_impairments_do_not_count_as_errors_and_do_not_reach_other_chains(small):
    chains = [{"name": "a", "upsampler": "linear", "csi_rs": {"impairments": True}}, {"upsampler": "linear"}]
    table = run(small({"csi_rs.snr_db": np.inf}, chain=[{"predictor": "ar"}, *chains]))
    alone = run(small({"csi_rs.snr_db": np.inf}, chain=chains[1:]))
    assert value(table, "linear", "nmse_db") == value(alone, "linear", "nmse_db")
    assert value(table, "a", "nmse_db") == pytest.approx(value(alone, "linear", "nmse_db"), abs=0.5)


def test_an_upsampler_is_costed_for_every_slot_of_a_predicted_report(small):
    chains = [{"name": "held", "upsampler": "linear"}, {"name": "predicted", "predictor": "ar", "upsampler": "linear"}]
    table = run(small(MOVING, chain=chains, metrics=["upsampler_flops"]))
    assert value(table, "predicted", "upsampler_flops") == pytest.approx(5 * value(table, "held", "upsampler_flops"))


def test_a_predictor_is_named_checked_and_costed_like_a_codec(small):
    metrics = ["predictor_flops", "ue_state_bytes", "gnb_state_bytes"]
    table = run(small({"channel.slots": 3}, chain=[{"predictor": "AR", "codec": "etype2"}], metrics=metrics))
    assert value(table, "ar + etype2", "predictor_flops") > 0 == value(table, "ar + etype2", "gnb_state_bytes")
    assert value(table, "ar + etype2", "ue_state_bytes") > 8 * 8 * 12
    for chain, message in [
        ({"predictor": "dopler"}, "unknown predictor"),
        ({"predictor": {"name": "ar", "odrer": 2}}, "order"),
        ({"predictor": "ar", "genie": True}, "takes no predictor"),
        ({"predictor": "ar", "upsampler": "linear", "ssb": {"enabled": True}}, "SSB"),
    ]:
        with pytest.raises(CsiloopError, match=message):
            run(small({"carrier.resource_blocks": 24}, chain=[chain]))


def test_in_a_layout_a_codebook_is_given_smoothed_estimates_unless_something_else_removes_the_noise(small, loop_run):
    layout = {"channel": {"model": "uma", "users": 8}, "layout": {"enabled": True}, "carrier": {}}
    chains = [{"codec": "etype2"}, {"name": "raw", "codec": "etype2", "feedback": {"ue_filter": False}}]
    table = run(small(**layout, chain=chains, metrics=["sgcs"]))
    assert value(table, "etype2") > value(table, "raw") + 0.02
    for scenario in (small(chain=chains[:1]), small(**layout), small(**layout, chain=[{"predictor": "ar"}])):
        assert loop_run(scenario).loop.ue_filter is None


def test_a_report_of_mixed_antennas_has_no_nmse_and_needs_the_links_rank(small):
    mixed = {"ue": {"antennas": 2}, "chain": [{"codec": {"name": "entropy-track", "rank": 1}}]}
    for keys, message in [({"metrics": ["nmse_db"]}, "no nmse_db"), ({"link": {"rank": 2}}, "codec.rank of as many")]:
        with pytest.raises(CsiloopError, match=message):
            expand(small(**mixed, **keys))
    assert "nmse_db" not in expand(small(**mixed))[0][0].scored("channel")


@pytest.mark.parametrize("chain", [{"predictor": "ar"}, {"codec": "entropy-track"}])
def test_a_prediction_is_given_time_to_settle_before_throughput_is_scored(small, chain):
    keys = {"chain": [{"codec": "etype2"}, chain], "metrics": ["throughput_mbps"]}
    timelines = {Throughput.of(point.setup).timeline for point in expand(small(**keys))[0]}
    assert [(timeline.warm_up, timeline.snapshots.max()) for timeline in timelines] == [(100, 123)]
    with pytest.raises(CsiloopError, match="slots must be at least 124"):
        small({"channel.slots": 123, "link.warm_up_ms": 100}, **keys)
    with pytest.raises(CsiloopError, match="warm_up_ms must be at least 100"):
        small({"channel.slots": 124, "link.warm_up_ms": 60}, **keys)


def test_a_blocks_results_are_freed_without_the_cycle_collector(small, loop_run):
    study = loop_run(small(MOVING, chain=[{"predictor": "ar", "codec": "pca-ad", "upsampler": "linear"}]))
    gc.disable()
    try:
        knowledge = weakref.ref(study.reports(range(0, 10, 5), use=USE)[0])
        del study
        assert knowledge() is None
    finally:
        gc.enable()
