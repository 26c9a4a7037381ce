"""Joined CSI-RS resources and sparse densities, from a scenario's keys to a study."""

import numpy as np
import pytest

from csiloop.components import CsiloopError, make_upsampler
from csiloop.components.metrics import nmse_db, sgcs
from csiloop.components.precoders import subband_precoders
from csiloop.sim import generate, load_scenario, run
from csiloop.sim.loop.settings import FeedbackSettings
from csiloop.sim.loop.source import ReportSource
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


@pytest.mark.parametrize(("rows", "columns", "row"), [(4, 16, None), (2, 16, None), (3, 8, 12), (4, 8, 12)])
def test_method_2_with_one_row_each_pairs_neighbouring_columns(rows, columns, row):
    system = scenario(rows, columns, port_mapping="method2", row=row, snr_db=np.inf)
    # Port r of resource q is the panel's rows·r + q, and ports 0 and 1 of a resource are a pair.
    first, partner, other = (system.nr_csi_rs.placements()[port] for port in (0, rows, 1))
    assert (first[:2], first.cover, partner.cover) == (partner[:2], 0, 1) and other.symbol > first.symbol
    sounding = sound(generate(system), system, slot=0)
    np.testing.assert_allclose(sounding.clean_pilots, system.grid.measure(sounding.truth), atol=1e-4)


@pytest.mark.parametrize("name", ["linear", "lmmse", "sbl", "ul-wiener", "wiener-net"])
def test_upsamplers_undo_the_pairs_of_one_row_each(name):
    errors_db = []
    for mapping in ("method1", "method2"):
        system = scenario(2, 16, port_mapping=mapping, snr_db=40)
        sounding, upsampler = (
            sound(generate(system)[:1], system, 0),
            make_upsampler(name, system.gnb.panel, system.grid),
        )
        # One path at 0.8 µs leaks −28 dB into the partner port.
        truth = sounding.truth[..., :1] * np.exp(-2j * np.pi * 0.012 * np.arange(624)).astype(np.complex64)
        band = upsampler.estimate(system.grid.measure(truth), truth[..., ::2], 1e-4, 1e-4)
        errors_db.append(nmse_db(band, truth))
    assert errors_db[1] < max(errors_db[0] + 2, -40)


@pytest.mark.parametrize(("rows", "columns"), [(3, 8), (6, 4), (4, 5)])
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


@pytest.mark.parametrize(("density", "subband_rb"), [("1/4", 2), ("1/8", 4), (0.5, 1)])
def test_a_ue_with_sparse_pilots_takes_the_eigenvectors_of_what_lmmse_gives(density, subband_rb):
    system = scenario(density=density, snr_db=5)
    sounding = sound(generate(system), system, 0)
    source = ReportSource(system.grid, FeedbackSettings(subband_rb=subband_rb), rank=1)
    band = make_upsampler("lmmse", system.gnb.panel, system.grid).estimate(sounding.pilots, None, sounding.noise_var)
    expected = subband_precoders(band[..., 6::12], source.subbands[6::12])
    assert expected.shape[-1] == (51 if density == 0.5 else 52 // subband_rb)
    assert sgcs(source(sounding.pilots, sounding.noise_var), expected).min() > 0.9999


def test_subbands_without_a_pilot_serve_every_chain_and_its_cqi():
    chains = [{"codec": "perfect-ev"}, {"codec": "perfect-ev", "predictor": "ar"}, {"upsampler": "lmmse"}]
    keys = {"channel": CHANNEL | {"users": 16}, "gnb": {"rows": 1, "columns": 4}, "csi_rs": {"density": "1/8"}}
    keys |= {"carrier": {"resource_blocks": 24}, "feedback": {"reports": 1}, "metrics": ["sgcs", "throughput_mbps"]}
    table = run(load_scenario(keys | {"chain": chains})).query("group == 'all'")
    for metric, tolerance in (("sgcs", 0.03), ("throughput_mbps", 0.15)):
        at_ue, predicted, at_gnb = table[table.metric == metric]["value"]
        assert (at_ue, predicted) == pytest.approx((at_gnb, at_gnb), rel=tolerance)
