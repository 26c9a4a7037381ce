"""Joined CSI-RS resources and sparse densities, from a scenario's keys to a study."""

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import generate, load_scenario, run
from csiloop.sim.signals.sounding import sound
from csiloop.sim.study import run_study

CHANNEL = {"model": "random-paths", "users": 4}


def scenario(rows=2, columns=8, chain=({},), **csi_rs):
    gnb = {"rows": rows, "columns": columns, "polarizations": 2}
    return load_scenario({"channel": CHANNEL, "gnb": gnb, "csi_rs": csi_rs, "chain": list(chain)})


@pytest.mark.parametrize(
    ("typed", "blocks"),
    [("1/3", 3), (0.333, 3), (0.33, 3), (0.25, 4), ("1 / 6", 6), (0.17, 6), ("0.125", 8), ("1/2", 2)],
)
def test_a_density_may_be_a_fraction_or_a_rounded_decimal(typed, blocks):
    system = scenario(4, 16, density=typed)
    assert system.csi_rs.density == 1 / blocks
    assert system.grid.downlink == tuple(range(0, 624, 12 * blocks))
    assert system.csi_rs_elements == 128 * -(-52 // blocks)
    assert len(system.nr_csi_rs.notices) == (blocks > 2)


@pytest.mark.parametrize(
    "typed", [0.3, 0.2, 0.251, 0, -0.25, "1/0", "1/5", "1/3/1", "third", "", float("nan"), True, [1]]
)
def test_other_densities_are_refused(typed):
    with pytest.raises(CsiloopError, match="density is 1, "):
        scenario(density=typed)


@pytest.mark.parametrize(("rows", "columns", "density"), [(4, 6, 1), (4, 8, 0.5), (8, 8, "1/6")])
def test_method_2_is_measured_as_the_grid_says(rows, columns, density):
    system = scenario(rows, columns, port_mapping="method2", density=density, snr_db=np.inf)
    assert system.grid.port_offsets != scenario(rows, columns, density=density).grid.port_offsets
    # Rows 0 and 1 belong to the first resource, and rows 2 and 3 to the second, four symbols later.
    assert [place.symbol for place in system.nr_csi_rs.placements()[:4]] == [0, 0, 4, 4]
    sounding = sound(generate(system), system, slot=0)
    np.testing.assert_allclose(sounding.clean_pilots, system.grid.measure(sounding.truth), atol=1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(3, 8), (4, 16), (4, 5)])
def test_method_2_refuses_rows_that_do_not_split(rows, columns):
    with pytest.raises(CsiloopError, match="method2"):
        scenario(rows, columns, port_mapping="method2")


def test_every_classical_method_runs_on_128_ports_at_a_quarter_and_the_run_says_so():
    codecs = ["type1", {"name": "type1", "mode": "B"}, "etype2", {"name": "etype2-doppler", "intervals": 1}]
    chains = [{"upsampler": name} for name in ("linear", "lmmse", "ul-masking", "ul-wiener")]
    results, _ = run_study(
        scenario(
            4, 16, chains + [{"name": f"codebook {n}", "codec": codec} for n, codec in enumerate(codecs)], density="1/4"
        )
    )
    assert sum("density 1/4 is beyond today's standard" in note for note in results.notes) == 1
    sgcs = results.table.query("metric == 'sgcs' and group == 'all'")["value"]
    # A random direction has 1/128.
    assert len(sgcs) == 8 and sgcs.min() > 0.1


def test_subbands_without_a_pilot_are_refused_for_a_codebook():
    with pytest.raises(CsiloopError, match="a subband holds no pilot"):
        run(scenario(chain=[{"codec": "etype2"}], density="1/6"))
