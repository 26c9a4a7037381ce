from types import SimpleNamespace

import numpy as np
import pytest

from csiloop.components import CsiloopError, Upsampler
from csiloop.components.metrics import nmse_db
from csiloop.sim import run
from csiloop.sim.loop.building import build_loop
from csiloop.sim.loop.messages import LoopState
from csiloop.sim.loop.noise_report import NOISE_BITS, decode_noise_var, encode_noise_var
from csiloop.sim.loop.settings import MethodSettings
from csiloop.sim.signals.sounding import sound

PCA = {"name": "pca-ad", "components": 2}
MEASURED = ("pilots", "noise_var", "ssb", "uplink", "uplink_noise_var")


class Listening(Upsampler):
    """Holds each pilot, and remembers the noise variances that it was told."""

    def estimate(self, pilots, uplink, noise_var, *rest):
        self.told = noise_var
        return np.repeat(pilots, self.grid.pilot_step, axis=-1)


def test_each_end_keeps_its_own_state_from_report_to_report(small, differences, loop_run):
    moving = loop_run(small({"channel.slots": 4, "channel.speed_kmh": 300}, chain=[{"codec": differences}]))
    for snapshot, knowledge in enumerate(moving.reports(range(4))):
        np.testing.assert_allclose(knowledge.decoded, moving.sounding(snapshot).pilots, atol=1e-5)
    # Another schedule is another history, whose results must not be taken from the first.
    np.testing.assert_allclose(moving.reports(range(1, 4, 2))[1].decoded, moving.sounding(3).pilots, atol=1e-5)
    second = moving.loop.step(moving.sounding(1), moving.loop.step(moving.sounding(0))[1]._replace(gnb=None))[0]
    np.testing.assert_allclose(second.decoded, moving.sounding(1).pilots - moving.sounding(0).pilots, atol=1e-5)


def test_a_codec_that_hides_its_memory_is_refused(small, differences):
    hidden = type("Hidden", (differences,), {"has_memory": False})
    with pytest.raises(CsiloopError, match="has_memory must be True"):
        run(small(chain=[{"codec": hidden}]))


@pytest.mark.parametrize("codec", [PCA, PCA | {"basis_period": 2}, "perfect"])
def test_a_study_gives_what_stepping_gives_from_the_estimates_alone(small, loop_run, codec):
    scenario = small({"channel.slots": 4}, chain=[{"codec": codec, "upsampler": "ul-wiener"}])
    study, state = loop_run(scenario), LoopState()
    loop = build_loop(scenario, scenario.chain[0].codec, scenario.chain[0].upsampler)
    for snapshot, in_study in enumerate(study.reports(range(4))):
        sounding = sound(study.channels, study.system, snapshot)
        stepped, state = loop.step(SimpleNamespace(**{name: getattr(sounding, name) for name in MEASURED}), state)
        np.testing.assert_allclose(in_study.channel, stepped.channel, atol=1e-3)
        np.testing.assert_equal(in_study.bits, stepped.bits)


def test_an_upsampler_learns_the_noise_only_from_counted_bits(small, loop_run):
    listening, deaf = (
        loop_run(small({"csi_rs.snr_db": 13.4}, chain=[{"upsampler": u}])) for u in (Listening, "linear")
    )
    (with_field,), (without,) = listening.reports(range(1)), deaf.reports(range(1))
    assert with_field.channel.shape == without.channel.shape
    np.testing.assert_allclose(listening.loop.upsampler.told, 10**-1.3, rtol=1e-6)
    assert set(without.bits) == {64 * 8 * 12} and set(with_field.bits - without.bits) == {7}


def test_the_noise_field_is_within_half_a_decibel_and_fits_its_bits():
    snr_db = np.random.default_rng(0).uniform(-50, 76, 500)
    codes = encode_noise_var(10 ** (-snr_db / 10))
    assert abs(-10 * np.log10(decode_noise_var(codes)) - snr_db).max() <= 0.5001
    extremes = encode_noise_var(np.array([0, 1e-30, 1e30]))
    assert extremes.max() == 2**NOISE_BITS - 1 and decode_noise_var(extremes).tolist() == [0, 0, 1e5]


def test_methods_with_large_arrays_as_options_are_told_apart():
    first, second = np.zeros(5000), np.zeros(5000)
    second[2500] = 1
    assert repr(first) == repr(second)
    assert len({MethodSettings(name="a:b", taps=taps) for taps in (first, first, second, [1], (1,))}) == 3


def test_two_schedules_that_meet_at_a_snapshot_do_not_share_its_report(small, loop_run):
    scenario = small({"channel.slots": 3}, chain=[{"codec": PCA | {"basis_period": 2}}])
    study = loop_run(scenario)
    update, full = study.reports(range(2))[1], study.reports(range(1, 3))[0]
    assert (update.bits[0], full.bits[0]) == (study.loop.codec.update_bits, study.loop.codec.num_bits)


def test_a_study_keeps_srs_occasions_as_the_layer_alone_does(small, loop_run, pick):
    keys = {"channel.slots": 4, "srs.snr_db": -10, "csi_rs": {"mode": "ideal", "snr_db": np.inf, "impairments": False}}
    chains = [{"name": str(count), "upsampler": {"name": "ul-wiener", "srs_occasions": count}} for count in (3, 1)]
    study, state = loop_run(small(keys, chain=chains[:1])), None
    for snapshot, knowledge in enumerate(study.reports(range(4))):
        sounding = study.sounding(snapshot)
        band, state = study.loop.upsampler.step(sounding.pilots, sounding.uplink, state, 0, sounding.uplink_noise_var)
        np.testing.assert_allclose(knowledge.channel, band, atol=1e-4)

    # Behind a codec, the upsampler's own error is that with exact pilots and the same occasions.
    chains.append(chains[0] | {"name": "coded", "codec": PCA})
    metrics = ["nmse_db", "nmse_upsampling_db", "gnb_state_bytes", "upsampler_flops"]
    table = run(small(keys | {"feedback.reports": 1}, chain=chains, metrics=metrics))
    exact = pick(table, "nmse_db", chain="3")["value"]
    assert exact == pytest.approx(nmse_db(band, sounding.truth), abs=0.01)
    assert exact == pytest.approx(pick(table, "nmse_upsampling_db", chain="coded")["value"], abs=0.01)
    assert pick(table, "gnb_state_bytes", chain="3")["value"] == pytest.approx(2 * sounding.uplink[0].nbytes, rel=0.01)
    assert pick(table, "upsampler_flops", chain="3")["value"] > pick(table, "upsampler_flops", chain="1")["value"]
