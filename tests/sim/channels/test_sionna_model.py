"""Sionna's channel model objects, and a user's own, as a study's downlink."""

import cloudpickle
import numpy as np
import pytest
import tensorflow as tf
from sionna.phy import config
from sionna.phy.channel import (
    ChannelModel,
    CIRDataset,
    RayleighBlockFading,
    cir_to_ofdm_channel,
    gen_single_sector_topology,
    subcarrier_frequencies,
    tr38901,
)

from csiloop.components import CsiloopError
from csiloop.sim import generate, load_scenario, open_channel_file, read_results, run, save_channels
from csiloop.sim.channels import source
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.documents import validate
from csiloop.sim.signals.settings import System

TABLES = {"carrier": {"resource_blocks": 4}, "gnb": {"rows": 1, "columns": 2}}
UE = tr38901.Antenna("single", "V", "omni", 2.14e9)


def system_of(model, tables=TABLES, **channel):
    return validate(System, tables | {"channel": {"model": model, "users": 6} | channel})


def panel(rows=1, columns=2, **options):
    return tr38901.PanelArray(rows, columns, "dual", "cross", "38.901", 2.14e9, **options)


def umi(direction="downlink", topology=True):
    model = tr38901.UMi(2.14e9, "low", UE, panel(), direction)
    if topology:
        model.set_topology(*gen_single_sector_topology(2, 3, "umi"))
    return model


class Own(ChannelModel):
    """Two paths on four ports, with real gains from `draw(shape)`."""

    def __init__(self, draw=None, delay_s=1e-6):
        super().__init__()
        self.draw, self.delay_s, self.rng = draw, delay_s, np.random.default_rng(0)

    def __call__(self, batch_size, num_time_steps, sampling_frequency):
        gains = (self.draw or self.rng.standard_normal)((batch_size, 1, 1, 1, 4, 2, num_time_steps))
        return tf.cast(gains, tf.complex64), np.tile([0.2e-6, self.delay_s], (batch_size, 1, 1, 1))


MODELS = {
    "tdl": lambda: tr38901.TDL("A", 100e-9, 2.14e9, max_speed=10, num_tx_ant=4),
    "cdl": lambda: tr38901.CDL("C", 100e-9, 2.14e9, UE, panel(), "downlink"),
    "umi": umi,
    "two receivers": lambda: RayleighBlockFading(2, 1, 1, 4),
    "tensorflow's generator": lambda: Own(tf.random.normal),
    "numpy's generator": lambda: Own(lambda shape: np.random.standard_normal(shape)),  # noqa: NPY002
    "its own generator": Own,
    "a fixed seed": lambda: Own(lambda shape: np.random.default_rng(0).standard_normal(shape)),
}


@pytest.mark.parametrize("name", MODELS)
def test_users_differ_and_are_the_same_in_any_blocks_and_on_a_worker(monkeypatch, name):
    monkeypatch.setattr(source, "_ENTRIES_PER_CALL", 32)
    system, state = system_of(MODELS[name](), slots=2), config.tf_rng.state.numpy()
    whole = generate(system).response()
    source._model_block.cache_clear()
    again = open_channels(cloudpickle.loads(cloudpickle.dumps(system)))
    np.testing.assert_array_equal(np.concatenate([again[5:].response(), again[:5].response()]), np.roll(whole, 1, 0))
    assert whole.shape == (6, 2, 1, 4, 48) and len(np.unique(whole[:, 0, 0, 0, 0])) == 6
    np.testing.assert_allclose(np.mean(np.abs(whole) ** 2, axis=(1, 2, 3, 4)), 1, rtol=1e-3)
    np.testing.assert_array_equal(config.tf_rng.state.numpy(), state)
    assert generate(system).downlink.delays_s.max() < 1e-4 and not system.srs.enabled


def test_the_response_is_sionnas_own(tmp_path):
    gains, delays_s = Own()(6, 2, 1e3)
    theirs = cir_to_ofdm_channel(subcarrier_frequencies(48, 15e3), gains, delays_s.astype(np.float32), normalize=True)
    system = system_of(Own(), slots=2)
    for channels in (generate(system), open_channel_file(save_channels(system, tmp_path / "x.h5"))[:]):
        np.testing.assert_allclose(channels.response()[:, :, 0], theirs.numpy()[:, 0, 0, 0].swapaxes(1, 2), atol=1e-4)


def test_snapshots_are_slot_ms_apart():
    # Jakes's correlation J0(2π·f_d·t) has its first zero at 2.405.
    speed = 2.405 / (2 * np.pi * 5e-3) * 299_792_458 / 2.14e9
    model = tr38901.TDL("A", 300e-9, 2.14e9, min_speed=speed, num_tx_ant=4)
    response = generate(system_of(model, users=100, slots=2, slot_ms=5)).response()
    assert abs(np.mean(response[:, 0] * response[:, 1].conj())) < 0.08


def test_an_array_of_several_panels_is_put_in_port_order():
    tables = TABLES | {"gnb": {"rows": 2, "columns": 4}}
    arrays = panel(2, 4), panel(1, 2, num_rows=2, num_cols=2)
    one, four = (system_of(tr38901.CDL("C", 1e-7, 2.14e9, UE, array, "downlink"), tables) for array in arrays)
    np.testing.assert_allclose(generate(one).response(), generate(four).response(), atol=1e-3)


def test_a_model_is_known_by_what_it_was_when_it_was_given():
    model = Own(tf.random.normal)
    first = system_of(model)
    model.delay_s = 2e-6
    assert repr(first) == repr(system_of(Own(tf.random.normal))) != repr(system_of(model))
    assert [generate(system).downlink.delays_s.max() for system in (first, system_of(model))] == [1e-6, 2e-6]
    others = open_channels(first, "train")[:], generate(first.model_copy(update={"seed": 2})), generate(first)
    assert len(np.unique([some.delay_spread_s for some in others])) == 18
    with pytest.raises(CsiloopError, match="no other users to train on"):
        open_channels(system_of(Own()), "train")


@pytest.mark.parametrize(
    ("make", "channel", "named"),
    [
        (
            lambda: RayleighBlockFading(1, 2, 1, 8),
            {},
            "ue.antennas = 2, gnb.rows × gnb.columns × gnb.polarizations = 8",
        ),
        (lambda: tr38901.CDL("A", 1e-7, 2.14e9, UE, panel(2, 1), "downlink"), {}, "gnb.rows = 2, gnb.columns = 1"),
        (lambda: tr38901.TDL("A", 1e-7, 3.5e9, num_tx_ant=4), {}, "carrier.downlink_ghz = 3.5$"),
        (lambda: RayleighBlockFading(1, 1, 2, 4), {}, "2 transmitters"),
        (lambda: umi("uplink"), {}, "downlink"),
        (lambda: umi(topology=False), {}, "set_topology"),
        (umi, {"users": 7}, "channel.users = 6 at most"),
        (Own, {"speed_kmh": 30}, "speed_kmh belongs to"),
        (lambda: Own(np.zeros), {}, "all-zero or NaN"),
        (lambda: Own(lambda shape: np.random.default_rng().random(shape)), {}, "cannot be repeated"),
        (lambda: CIRDataset(lambda: iter(()), 1, 1, 1, 1, 4, 2, 1), {}, "import_channels"),
        (lambda: Own(int), {}, "failed: TypeError"),
    ],
)
def test_what_would_be_misread_is_refused(make, channel, named):
    with pytest.raises(CsiloopError, match=named) as error:
        system_of(make(), **channel)
    assert "\n" not in str(error.value)


def test_a_study_runs_on_an_object_and_its_folder_serves_no_other(tmp_path):
    study = TABLES | {
        "channel": {"users": 9, "speed_kmh": 30},
        "metrics": ["nmse_db"],
        "chain": [{"upsampler": "linear"}],
    }
    table = run(load_scenario(study, {"channel.model": Own(tf.random.normal)}), tmp_path / "out")
    blocks = run(load_scenario(study, {"channel.model": Own(tf.random.normal), "block_users": 2}))
    np.testing.assert_allclose(read_results(tmp_path / "out").table["value"], blocks["value"], atol=1e-4)
    assert table["value"].max() < -12
    with pytest.raises(CsiloopError, match="another"):
        run(load_scenario(study, {"channel.model": Own(tf.random.normal, 3e-6)}), tmp_path / "out")
    with pytest.raises(CsiloopError, match="give the object again"):
        run(tmp_path / "out" / "scenario.toml")
    with pytest.raises(CsiloopError, match="needs the uplink"):
        run(load_scenario(study, {"channel.model": Own(), "upsampler": "ul-wiener"}))
