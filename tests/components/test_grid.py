"""The pilot operator and the transforms."""

import keras
import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, PilotGrid
from csiloop.components.core.arrays import delay_phasors, to_numpy
from csiloop.components.core.transforms import from_beam_delay, to_beam_delay
from csiloop.sim.core.seeding import complex_normal

GRIDS = {
    "comb": PilotGrid(48, 15e3, range(3, 48, 12)),
    "virtual": PilotGrid(48, 15e3, sorted({*range(0, 48, 12), *range(20, 30)})),
    "offsets": PilotGrid(48, 15e3, range(0, 48, 12), port_offsets=[0, 2, 4, 7]),
    "cdm": PilotGrid(48, 15e3, range(0, 48, 24), port_offsets=[0, 0, 6, 6], paired=True),
}


@pytest.mark.parametrize("as_input", [np.asarray, keras.ops.convert_to_tensor])
@pytest.mark.parametrize("name", GRIDS)
def test_the_adjoint_is_the_adjoint(name, as_input):
    grid, rng = GRIDS[name], np.random.default_rng(0)
    channel, pilots = complex_normal(rng, (2, 3, 4, 48)), complex_normal(rng, (2, 3, 4, grid.pilots))
    measured, spread = to_numpy(grid.measure(as_input(channel))), to_numpy(grid.adjoint(as_input(pilots)))
    assert np.vdot(measured, pilots) == pytest.approx(np.vdot(channel, spread), rel=1e-4)
    np.testing.assert_allclose(grid.measure(spread), pilots, atol=1e-5)


def test_cdm_leaks_the_tangent_squared_into_the_partner_port():
    channel = np.zeros((1, 1, 4, 48), np.complex64)
    channel[0, 0, 0] = np.exp(-2j * np.pi * 15e3 * 5e-6 * np.arange(48))
    own, partner = np.abs(GRIDS["cdm"].measure(channel)[0, 0, :2, 0]) ** 2
    assert 10 * np.log10(partner / own) == pytest.approx(-12.4, abs=0.05)


def test_the_comb_is_found_among_virtual_pilots():
    grid = GRIDS["virtual"]
    assert [grid.downlink[index] for index in grid.comb] == [0, 12, 24, 36]
    assert len(PilotGrid(48, 15e3, [0, 5, 7, 18, 40, 47]).comb) == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((48, 15, [0]), "hertz"),
        ((48, 15e3, []), "no downlink"),
        ((48, 15e3, [0, 48]), "0 to 47"),
        ((48, 15e3, [4, 2]), "ascend"),
    ],
)
def test_an_impossible_grid_is_refused(arguments, cause):
    with pytest.raises(CsiloopError, match=cause):
        PilotGrid(*arguments)


@pytest.mark.parametrize("as_input", [np.asarray, keras.ops.convert_to_tensor])
def test_a_plane_wave_lands_in_one_beam_and_tap(as_input):
    panel = Panel(rows=2, columns=4)
    column, row = np.divmod(np.arange(8), 2)
    wave = np.exp(2j * np.pi * (3 * column / 4 + row / 2))[:, None] * np.exp(-2j * np.pi * 5 * np.arange(16) / 16)
    bins = to_beam_delay(as_input(wave.astype(np.complex64)), panel)
    assert abs(to_numpy(bins)[3 * 2 + 1, 5]) ** 2 == pytest.approx(8 * 16, rel=1e-5)
    np.testing.assert_allclose(to_numpy(from_beam_delay(bins, panel)), wave, atol=1e-5)


def test_delay_phasors_stay_accurate_in_single_precision_on_a_wide_band():
    turns, tones = np.random.default_rng(0).uniform(-0.1, 0.5, 20).astype(np.float32), np.arange(3276)
    np.testing.assert_allclose(
        delay_phasors(turns, tones), np.exp(-2j * np.pi * np.outer(turns.astype(float), tones)), atol=3e-6
    )
