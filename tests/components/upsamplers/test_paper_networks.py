from dataclasses import replace

import numpy as np
import pytest

from csiloop.components import CsiloopError, Example, Panel, PilotGrid, make_upsampler
from csiloop.components.core.arrays import to_numpy
from csiloop.components.core.tiles import from_planes, to_planes
from csiloop.components.factory import NoCheckpointError, method_class
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.base import normalize
from csiloop.components.upsamplers.delay_window import DelayWindow
from csiloop.components.upsamplers.istanet import Phase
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
        make_upsampler("srcnn", PANEL, replace(GRID, downlink=range(0, 660, 24)))
