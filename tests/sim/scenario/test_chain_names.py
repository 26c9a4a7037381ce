import pytest

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, read_results, run
from csiloop.sim.scenario.resolved import resolved_toml


def names(scenario):
    return [chain.name for chain in scenario.chain]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"upsampler": "ul-wiener"}, "ul-wiener"),
        ({"upsampler.name": "LMMSE"}, "lmmse"),
        ({"chain.linear.codec": "pca-ad", "chain.linear.codec.components": 1}, "pca-ad + linear"),
        ({"chain.linear.upsampler": None}, "perfect"),
        ({"sweep.upsampler": ["linear", "lmmse"]}, "linear/lmmse"),
        ({"chain.linear.sweep.upsampler": ["lmmse"]}, "lmmse"),
        ({"sweep.way": {"a": {}, "b": {"chain.linear.upsampler": "lmmse"}}}, "linear/lmmse"),
        ({"sweep.codec": ["perfect", "pca-ad"]}, "linear"),
        ({"chain.linear.name": "Mine", "upsampler": "lmmse"}, "Mine"),
    ],
)
def test_an_automatic_name_follows_the_methods_however_the_scenario_was_loaded(small, tmp_path, changes, name):
    (tmp_path / "saved.toml").write_text(resolved_toml(small()))
    for source in (small(), tmp_path / "saved.toml", load_scenario(small(), {"seed": 3})):
        assert names(load_scenario(source, changes)) == [name]
    assert names(small().with_chain("other").with_chain("third", genie=True)) == ["linear", "other", "third"]


def test_a_given_name_stays_even_if_it_is_the_automatic_one(small):
    assert names(small({"upsampler": "lmmse"}, chain=[{"name": "linear", "upsampler": "linear"}])) == ["linear"]


def test_the_baseline_figures_and_swept_keys_follow_a_name_into_the_results(small, tmp_path):
    key = "chain.linear.csi_rs.step"
    figure = {"metric": "sgcs", "x": key, "where": {"chain": ["Linear", "genie"]}}
    keys = {"chain": [{"upsampler": "linear"}, {"genie": True}], "baseline": "linear", "figure": [figure]}
    scenario = small(sweep={key: [6, 12]}, metrics=["sgcs"], **keys)
    run(load_scenario(scenario, {"sweep.upsampler": ["ul-wiener", "lmmse"], "upsampler": "lmmse"}), tmp_path)
    results = read_results(tmp_path)
    assert set(results.table.chain) == {*names(results.scenario)} == {"ul-wiener/lmmse", "genie"}
    assert set(results.differences.baseline) == {"ul-wiener/lmmse"}
    (figure,) = results.scenario.figure
    assert (figure.x, figure.where["chain"]) == (("chain.lmmse.csi_rs.step",), ("ul-wiener/lmmse", "genie"))
    assert results.table.query("chain != 'genie' and group == 'all'").value.nunique() == 4


def test_chains_that_become_the_same_are_merged_and_those_that_still_differ_are_refused(small):
    chains = [{"upsampler": "linear"}, {"upsampler": "lmmse"}]
    merged = small({"upsampler": "ul-wiener"}, chain=chains, baseline="lmmse")
    assert (names(merged), merged.baseline) == (["ul-wiener"], "ul-wiener")
    with pytest.raises(CsiloopError, match="two chains are named 'lmmse'"):
        small({"upsampler": "lmmse"}, chain=[*chains, {"upsampler": "ul-wiener", "csi_rs": {"step": 6}}])
