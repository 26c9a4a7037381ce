"""BLER and throughput on UMa, through the runner."""

import numpy as np
import pandas as pd
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, run

CHAINS = [
    {"name": "perfect"},
    {"name": "etype2", "codec": "etype2"},
    {"name": "type1", "codec": "type1"},
    {"name": "random", "link": {"precoder": "random"}},
]


def study(chains, keys, sweep=None, metrics=("throughput_mbps", "achieved_bler")):
    """Values by metric, chain and swept keys."""
    document = {"channel": {"users": 16, "slots": 44}, "carrier": {"resource_blocks": 24}, "ue": {"antennas": 2}}
    document |= {"link": {"warm_up_ms": 20}} if "throughput_mbps" in metrics else {}
    document |= {"chain": chains, "metrics": list(metrics), "sweep": sweep or {}}
    table = run(load_scenario(document, keys))
    return table[table.group == "all"].set_index(["metric", "chain", *(sweep or {})]).sort_index()


@pytest.fixture(scope="module")
def ladder():
    return study(CHAINS, {"link.rank": 2}, {"link.users": [1, 4], "link.snr_db": [-20, 0, 8]})


@pytest.mark.parametrize("users", [1, 4])
@pytest.mark.parametrize("snr_db", [0, 8])
def test_better_feedback_delivers_more(ladder, users, snr_db):
    delivered = [ladder.value["throughput_mbps", chain["name"], users, snr_db] for chain in CHAINS]
    assert delivered == sorted(delivered, reverse=True)
    assert delivered[-1] > 0


@pytest.mark.parametrize("users", [1, 4])
def test_random_precoding_delivers_nothing_at_minus_20_db(ladder, users):
    assert ladder.value["throughput_mbps", "random", users, -20] == 0


def test_the_outer_loop_loses_about_a_tenth():
    keys, sweep = {"link.rank": 2, "channel.slots": 204}, {"link.users": [1, 4], "link.snr_db": [0, 8]}
    assert study(CHAINS[1:2], keys, sweep).value["achieved_bler"].between(0.07, 0.13).all()


def test_bits_are_those_of_the_reported_ranks(ladder):
    low, high = (ladder.bits["throughput_mbps", "etype2", 1, snr_db] for snr_db in (-20, 8))
    assert 1.3 * low < high < 2 * low


def test_tables_are_within_3_per_cent_of_the_ldpc_chain():
    sweep = {"link.users": [1, 4], "link.decoding": ["tables", "ldpc"]}
    results = study(
        CHAINS[1:2], {"link.rank": 2, "link.snr_db": 5, "channel.users": 12, "channel.slots": 64}, sweep
    ).value
    for users in (1, 4):
        delivered = results["throughput_mbps", "etype2", users]
        assert delivered["tables"] == pytest.approx(delivered["ldpc"], rel=0.03)
        lost = results["achieved_bler", "etype2", users]
        assert lost["ldpc"] == pytest.approx(lost["tables"], abs=0.03)


def test_a_lone_user_at_a_high_snr_gets_the_peak_rate_net_of_overheads():
    keys = {"link.snr_db": 40, "channel.users": 2, "channel.model": "cdl-a", "channel.delay_spread_ns": 30}
    # MCS 27 on 24 blocks of 120 elements carries 21,504 bits; CSI-RS takes 32 elements of a block every 5 ms.
    assert study(CHAINS[:1], keys).value["throughput_mbps", "perfect"] == pytest.approx(21.504 * (1 - 32 / 600))


def test_rich_channels_carry_up_to_four_layers():
    keys = {"link.snr_db": 25, "channel.users": 2, "channel.model": "cdl-b", "ue.antennas": 4}
    results = study(CHAINS[:2], keys, {"link.rank": [1, 2, 3, 4]}, ("throughput_mbps", "reported_rank")).value
    for chain in ("perfect", "etype2"):
        assert results["throughput_mbps", chain, 4] > 2 * results["throughput_mbps", chain, 1]
    assert results["reported_rank", "perfect"].tolist() == pytest.approx([1, 2, 3, 4], abs=0.5)


def test_stale_reports_cost_throughput():
    keys = {"link.users": 4, "channel.speed_kmh": 30, "channel.slots": 50, "channel.users": 8}
    delivered = study(CHAINS[:1], keys, {"link.report_delay_ms": [0, 10]}).value["throughput_mbps", "perfect"]
    assert delivered[10] < 0.85 * delivered[0]


def test_results_do_not_depend_on_the_block_size():
    keys = {"link.users": 2, "link.precoder": "slnr", "channel.users": 6, "channel.model": "cdl-c"}
    first, second = (study(CHAINS[:2], keys | {"block_users": size}).value for size in (2, 6))
    np.testing.assert_allclose(first, second, rtol=1e-4)


@pytest.mark.parametrize("prg", [2, 4, "wideband", "subcarrier"])
def test_every_prg_works_on_a_ragged_band_with_eight_users(prg):
    keys = {"carrier.subcarriers": 66, "csi_rs.mode": "ideal", "channel.users": 8, "channel.model": "cdl-c"}
    keys |= {"link.users": 8, "link.rank": 2, "link.prg": prg, "link.precoder": "slnr"}
    results = study(CHAINS[:2], keys, metrics=("throughput_mbps", "shannon_mbps")).value
    assert (results["throughput_mbps"] / results["shannon_mbps"]).between(0.45, 0.85).all()


def test_a_bler_point_runs_until_it_has_enough_errors():
    keys = {"channel.slots": 9, "channel.users": 64, "link.min_errors": 50, "link.mcs": 9, "link.users": 2}
    results = study(CHAINS[1:2], keys, {"link.snr_db": [-15, 25]}, ["bler"]).loc["bler", "etype2"]
    assert results.samples.tolist() == [32, 64]
    assert results.value[-15] == 1 and results.value[25] < 0.1
    assert (results.ci_low < results.ci_high).all()


@pytest.mark.parametrize(
    ("metric", "keys", "cause"),
    [
        ("throughput_mbps", {"channel.slots": 20}, "channel.slots must be at least 44"),
        ("throughput_mbps", {"link.rank": 3}, "rank"),
        ("bler", {"link.users": 8, "link.rank": 2}, "DM-RS has 8 ports"),
    ],
)
def test_an_impossible_link_is_refused(metric, keys, cause):
    with pytest.raises(CsiloopError, match=cause):
        study(CHAINS[:1], keys, metrics=[metric])


def test_users_have_their_own_sinrs_in_every_link_metric(tmp_path):
    metrics = ["geometry_sinr_db", "user_throughput_mbps", "spectral_efficiency", "bler"]
    document = {"channel": {"users": 16, "slots": 44}, "carrier": {"resource_blocks": 4}, "layout": {"enabled": True}}
    run(load_scenario(document | {"chain": [{"genie": True}], "metrics": metrics}), tmp_path)
    users = pd.read_csv(tmp_path / "users.csv")
    ranked = users.pivot(index="user", columns="metric", values="value").astype(float).corr("spearman").geometry_sinr_db
    assert ranked.user_throughput_mbps > 0.8 and ranked.spectral_efficiency > 0.8 and ranked.bler < -0.4


def test_drawn_channels_too_short_for_the_warm_up_are_lengthened_with_a_note(small, caplog):
    short, long = (run(small({"channel.slots": slots}, metrics=["throughput_mbps"])) for slots in (44, 84))
    assert short.value.tolist() == long.value.tolist()
    assert caplog.text.count("channel.slots is raised to 84") == 1
