from dataclasses import replace

import numpy as np
import pytest
from keras import ops

from csiloop.components import CsiloopError, Example, Panel, PilotGrid, make_upsampler
from csiloop.components.core.arrays import power, to_numpy
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.core.tiles import from_planes, to_planes
from csiloop.components.factory import NoCheckpointError, method_class
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.base import normalize
from csiloop.components.upsamplers.delay_window import TAP_GAIN, DelayWindow
from csiloop.components.upsamplers.istanet import Phase
from csiloop.components.upsamplers.least_squares import Reweighting, least_squares, short_delay_weights
from csiloop.sim import train
from csiloop.sim.core.seeding import complex_normal

PANEL = Panel(2, 8)
GRID = PilotGrid(660, 15e3, range(0, 660, 12), range(0, 660, 2))
VIRTUAL = replace(GRID, downlink=sorted({*GRID.downlink, *range(266, 394)}))
NR = replace(GRID, port_offsets=np.repeat([0, 2, 4, 6], 4), paired=True)
SMALL = {"srcnn": {"widths": (4, 4)}, "srcsinet": {}, "istanet": {"phases": 1, "width": 4}}
SMALL["sristanet"] = SMALL["istanet"]


def untrained(name, grid=GRID, **options):
    layer = method_class("upsampler", name)(PANEL, grid, **options)
    layer.mark_trained()
    return layer


def links(taps, beams, users=2):
    """Both links of paths at these taps and beams, with independent phases, [2, user, 1, port, subcarrier]."""
    gains = np.exp(2j * np.pi * np.random.default_rng(0).random((2, users, 1, 1, len(taps))))
    delays = np.exp(-2j * np.pi * np.outer(taps, np.arange(660)) / 660)
    return (gains * PANEL.beam_matrix().conj().T[:, beams] @ delays).astype(np.complex64)


def error_db(layer, downlink, uplink):
    return nmse_db(layer.estimate(layer.grid.measure(downlink), uplink[..., ::2]), downlink)


@pytest.mark.parametrize(
    ("name", "parameters"), [("srcnn", 63_266), ("srcsinet", 6_989), ("istanet", 195_860), ("sristanet", 215_000)]
)
def test_the_defaults_have_the_parameters_of_table_iv(name, parameters):
    assert untrained(name).network.count_params() == parameters


def test_srcnn_starts_as_linear_interpolation():
    pilots = complex_normal(np.random.default_rng(0), (1, 2, 16, 55))
    expected = np.apply_along_axis(lambda row: np.interp(range(660), GRID.downlink, row), -1, pilots)
    np.testing.assert_allclose(untrained("srcnn", **SMALL["srcnn"]).estimate(pilots), expected, atol=1e-5)


def test_a_phase_starts_as_a_symmetric_pair_that_shrinks():
    tiles = np.random.default_rng(0).standard_normal((1, 9, 8, 2), np.float32)
    phase = Phase(4)
    phase.log_threshold.assign(np.log(0.5))
    shrunk, restored = map(to_numpy, phase.shrink(tiles, training=True))
    np.testing.assert_allclose(restored, tiles, atol=1e-5)
    np.testing.assert_allclose(shrunk, np.sign(tiles) * np.maximum(np.abs(tiles) - 0.5, 0), atol=1e-5)


@pytest.mark.parametrize("grid", [VIRTUAL, NR], ids=["virtual", "nr"])
def test_the_window_measures_a_picture_as_the_grid_measures_its_channel(grid):
    window = DelayWindow(PANEL, grid, window_us=10, oversampling=1.25)
    picture = to_planes(complex_normal(np.random.default_rng(0), (2, 16, len(window.taps))))
    channel = window.beams.conj().T @ from_planes(window.to_band(picture))
    measured = from_planes(window.to_rows(picture)) @ window.to_pilots
    np.testing.assert_allclose(measured, from_planes(window.measured(grid.measure(channel[:, None]))), atol=1e-3)
    np.testing.assert_allclose(window.from_rows(window.to_rows(picture)), picture, atol=1e-4)


@pytest.mark.parametrize("name", SMALL)
def test_the_validation_loss_over_random_tiles_averages_to_the_nmse(name):
    layer = untrained(name, **SMALL[name])
    downlink, uplink = np.repeat(links([3.3, 20.6, 90.2], [0, 2, 5], users=1), 48, axis=1)
    silent = np.zeros(48, np.float32)
    example = Example(GRID.measure(downlink), downlink, uplink[..., ::2], silent, silent)
    loss = to_numpy(layer.training_loss(layer.training_inputs(example, np.random.default_rng(0)), False))
    assert 10 * np.log10(loss.mean()) == pytest.approx(error_db(layer, downlink[:1], uplink[:1]), abs=1)


@pytest.mark.parametrize("grid", [GRID, NR], ids=["ideal", "nr"])
@pytest.mark.parametrize(("name", "ceiling_db"), [("srcsinet", -10), ("sristanet", -18)])
def test_the_uplink_puts_an_aliased_path_back(name, ceiling_db, grid):
    assert error_db(make_upsampler(name, PANEL, grid), *links([3.3, 80.4], [0, 4])) < ceiling_db


def test_istanet_recovers_a_path_unless_it_is_aliased():
    istanet = make_upsampler("istanet", PANEL, GRID)
    assert error_db(istanet, *links([3.3, 25.4], [0, 4])) < -20
    # Half of the power is missing, and as much again stands at the wrong delay.
    assert error_db(istanet, *links([3.3, 80.4], [0, 4])) == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize("convert", [np.asarray, ops.convert_to_tensor], ids=["arrays", "tensors"])
def test_a_reweighting_is_the_least_squares_fit_with_each_users_own_profile(convert):
    window = DelayWindow(PANEL, VIRTUAL, window_us=10, oversampling=1)
    taps, inside = np.arange(-330, 330), 330 + window.taps.astype(int)
    to_pilots = np.exp(-2j * np.pi * np.outer(taps, np.array(VIRTUAL.downlink) / 660 - 0.5)) / TAP_GAIN
    pilots = complex_normal(np.random.default_rng(0), (2, 3, VIRTUAL.pilots))
    kept, pictures = map(to_numpy, Reweighting(window, rounds=1)(convert(pilots)))
    decay = short_delay_weights(taps, VIRTUAL)
    for user, own in enumerate(pilots):
        first = own @ least_squares(to_pilots, decay / decay.sum() + 0.1 / 660)
        second = own @ least_squares(to_pilots, power(first).sum(axis=0) ** 0.75)
        np.testing.assert_allclose(pictures[user], second[:, inside], atol=0.01)
        second[:, inside] = 0
        np.testing.assert_allclose(kept[user], own - second @ to_pilots, atol=0.01)


@pytest.mark.parametrize("oversampling", [2, 1.911])
def test_with_reweighting_virtual_pilots_put_an_aliased_path_back(oversampling):
    channels = links([3.3, 80.4], [0, 4])
    options = SMALL["istanet"] | {"oversampling": oversampling}
    plain, reweighted = (untrained("istanet", VIRTUAL, reweightings=rounds, **options) for rounds in (0, 6))
    assert error_db(reweighted, *channels) < -20 < -5 < error_db(plain, *channels)


@pytest.mark.parametrize("tap", [-14.6, 104.4, 140.4])
def test_with_reweighting_a_path_outside_the_window_costs_only_its_own_power(tap):
    istanet = untrained("istanet", VIRTUAL, **SMALL["istanet"], window_us=10, oversampling=2, reweightings=6)
    # One of four equal paths is lost.
    assert error_db(istanet, *links([3.3, 12.7, 20.1, tap], [0, 2, 3, 4])) == pytest.approx(-6, abs=1)


@pytest.mark.parametrize("step", [48, 96])
def test_a_damped_step_keeps_the_phases_from_diverging_on_a_sparse_comb(step):
    grid, channels = replace(GRID, downlink=range(0, 660, step)), links([0.3, 1.4], [0, 4])
    plain, damped = (untrained("istanet", grid, phases=6, width=4, damped_step=flag) for flag in (False, True))
    assert error_db(damped, *channels) < -3 < 3 < error_db(plain, *channels)


def test_reweighting_serves_an_nr_grid_and_a_silent_user():
    downlink, uplink = links([3.3, 25.4], [0, 4])
    istanet = make_upsampler("istanet", PANEL, NR, reweightings=5)
    assert error_db(istanet, downlink, uplink) < -20
    assert not istanet.estimate(0 * NR.measure(downlink)).any()


def test_srcnn_beats_linear_interpolation_on_unaliased_paths():
    channels = links([3.3, 14.6], [0, 4])
    srcnn, linear = (error_db(make_upsampler(name, PANEL, GRID), *channels) for name in ("srcnn", "linear"))
    assert srcnn < linear - 3


@pytest.mark.parametrize("name", ["srcsinet", "sristanet"])
def test_the_passband_opens_on_a_path_and_closes_on_its_aliases(name):
    downlink, uplink = links([3, 80], [0, 5])
    observation, _ = normalize(GRID.measure(downlink), uplink[..., ::2], 0.0, 0.0)
    passband = make_upsampler(name, PANEL, GRID).passband(observation)
    assert passband.shape == (2, 16, 660)
    assert passband[:, [0, 5], [3, 80]].min() > 0.6 > 0.4 > passband[:, [0, 5, 5], [58, 25, 135]].max()


@pytest.mark.parametrize(
    ("name", "grid", "options", "cause"),
    [
        ("srcsinet", VIRTUAL, {}, "evenly spaced"),
        ("istanet", GRID, {"width": 5}, "even number"),
        ("istanet", GRID, {"phases": 0}, "phases as a whole number from 1"),
        ("istanet", GRID, {"reweightings": -1}, "reweightings"),
        ("istanet", GRID, {"oversampling": 0.5}, "oversampling"),
        ("srcsinet", GRID, {"window_us": 0}, "window_us"),
        ("srcnn", GRID, {"widths": (4, 0)}, "widths as a list of 2"),
    ],
)
def test_impossible_sizes_are_refused(name, grid, options, cause):
    with pytest.raises(CsiloopError, match=cause):
        untrained(name, grid, **options)


def test_a_checkpoint_refuses_pilots_that_it_never_saw():
    with pytest.raises(NoCheckpointError, match="csiloop train srcnn"):
        make_upsampler("srcnn", PANEL, replace(GRID, downlink=range(0, 660, 48)))


def two_densities(method):
    return {
        "method": method,
        "options": SMALL[method],
        "steps": 2,
        "batch": 2,
        "validations": 1,
        "validation_users": 2,
        "channel": {"model": "random-paths", "users": 4},
        "carrier": {"resource_blocks": 8},
        "gnb": {"rows": 1, "columns": 2},
        "system": [{"csi_rs": {"density": 1}}, {"csi_rs": {"density": 0.5}}],
    }


def test_one_checkpoint_serves_the_densities_of_its_training_and_no_others(tmp_path):
    file = train(two_densities("istanet"), out=tmp_path, show_progress=False)
    assert read_checkpoint(file).fits == {"pilot_spacing_khz": [180, 360]}
    for step in (12, 24):
        assert make_upsampler("istanet", PANEL, replace(GRID, downlink=range(0, 660, step)), file).checkpoint == file
    with pytest.raises(NoCheckpointError, match="pilot_spacing_khz 180 or 360, not 540"):
        make_upsampler("istanet", PANEL, replace(GRID, downlink=range(0, 660, 36)), file)


def test_srcnn_needs_a_checkpoint_for_each_density(tmp_path):
    with pytest.raises(CsiloopError, match="cannot serve both system 1 and system 2"):
        train(two_densities("srcnn"), out=tmp_path, show_progress=False)
