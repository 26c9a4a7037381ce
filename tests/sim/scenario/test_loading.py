import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import Scenario, load_scenario
from csiloop.sim.core.documents import parse_assignments, table_in
from csiloop.sim.runner.plan import Plan
from csiloop.sim.scenario.expansion import expand
from csiloop.sim.scenario.loading import built_in_scenarios
from csiloop.sim.scenario.resolved import resolved_toml
from csiloop.sim.scenario.schema import ChainSettings
from csiloop.sim.scores.catalog import METRICS
from csiloop.sim.scores.setup import Cell

DOCS = Path(__file__).parents[3] / "docs"
TEXT = """title = "Übersicht 通道"
metrics = ["nmse_db"]
channel = { model = "cdl-c", users = 7 }
sweep = { "link.snr_db" = [0, 10] }

[[chain]]
name = "A"
codec = { name = "pca-ad", components = 3 }
upsampler = "ul-wiener"
"""


@pytest.mark.parametrize("name", built_in_scenarios())
def test_built_in_scenarios_fit_their_checkpoints_and_read_back_when_resolved(name, tmp_path):
    scenario = load_scenario(name)
    assert scenario.title and not scenario.skip_misfits
    assert {point.chain for point in Plan(scenario).points} == {chain.name for chain in scenario.chain}
    (tmp_path / "again.toml").write_text(resolved_toml(scenario), encoding="utf-8")
    assert tomllib.loads(resolved_toml(load_scenario(tmp_path / "again.toml"))) == tomllib.loads(
        resolved_toml(scenario)
    )


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        re.sub(
            r"cdl-c|pca-ad|ul-wiener|nmse_db|channel|users|link.snr_db|chain|components|name",
            lambda m: m[0].upper(),
            TEXT,
        ),
        TEXT.replace('sweep = { "link.snr_db" = [0, 10] }', "sweep.link.snr_db = [0, 10]"),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "plain.toml").write_bytes(TEXT.encode())
    (tmp_path / "étude.TOML").write_bytes(saved.encode())
    scenario = load_scenario(tmp_path / "étude.TOML")
    assert (scenario.title, scenario.channel.users) == ("Übersicht 通道", 7)
    assert resolved_toml(scenario) == resolved_toml(load_scenario(tmp_path / "plain.toml"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"chanel": {}}, "unknown key 'chanel'; did you mean 'channel'"),
        ({"csi_rs": {"densty": 1}}, "did you mean 'csi_rs.density'"),
        ({"channel": {"users": -3}}, "channel.users should be greater than or equal to 1, not -3"),
        ({"channel": "uma"}, "channel should be a table"),
        ({"chain": "linear"}, "chain should be a list"),
        ({"chain": [{"upsampler": "ul-weiner"}]}, "did you mean 'ul-wiener'"),
        ({"chain": [{"upsamplr": "linear"}]}, "did you mean 'chain[1].upsampler'"),
        ({"chain": [{"codec": {"components": 2}}]}, "chain[1].codec.name is missing"),
        ({"chain": [{"codec": {"name": "pca-ad", "component": 2}}]}, "did you mean 'components'"),
        ({"chain": [{"codec": "type1", "upsampler": "linear"}]}, "no phase across subbands"),
        ({"chain": [{"codec": "type1"}], "metrics": ["nmse_db"]}, "no phase across subbands"),
        ({"chain": [{"genie": True, "upsampler": "linear"}]}, "takes no predictor, codec or upsampler"),
        ({"chain": [{"upsampler": "linear"}] * 2}, "two chains are named 'linear'"),
        ({"chain": [{"upsampler": "ul-wiener", "srs": {"enabled": False}}]}, "needs the uplink"),
        ({"chain": [{"upsampler": {"name": "srcnn", "checkpoint": "no.npz"}}]}, "'no.npz' is neither a file"),
        ({"sweep": {"link.snr": [1]}}, "did you mean 'link.snr_db'"),
        ({"sweep": {"lnk.snr_db": [1]}}, "did you mean 'link'"),
        ({"sweep": {"link.snr_db": 1}}, "should be a list of values"),
        ({"sweep": {"link.snr_db": [1, 1]}}, "lists a value twice"),
        ({"sweep": {"link.snr_db": [0, 900]}}, "at link.snr_db = 900"),
        ({"sweep": {"codec.bits": [50]}}, "unknown key 'codec.bits'"),
        ({"sweep": {"bits": {"few": {"seed": 1}}}}, "clash with a column"),
        ({"metrics": ["nmse"]}, "did you mean 'nmse_db'"),
        ({"baseline": "linaer"}, "did you mean 'linear'"),
        ({"link": {"rank": 2}}, "link.rank = 2 needs"),
        ({"link": {"users": 4}, "channel": {"users": 3}}, "serving 4 users together"),
        ({"figure": [{"metric": "nmse_db", "x": "snr"}]}, "figure 'nmse_db': unknown x 'snr'"),
        ({"figure": [{"metric": "sgcs", "where": {"chain": "lmmse"}}]}, "unknown chain 'lmmse'"),
        ({"figure": [{"metric": "sgcs", "name": "../up"}]}, "figure[1].name"),
    ],
)
def test_mistakes_get_one_line_that_names_them(small, keys, message):
    with pytest.raises(CsiloopError, match=re.escape(message)) as error:
        small(**keys)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("content", "message"), [(b"\x89HDF\r\n", "not UTF-8"), (b"title = ", "not valid TOML")])
def test_foreign_files_are_named(tmp_path, content, message):
    (tmp_path / "s.toml").write_bytes(content)
    with pytest.raises(CsiloopError, match=message):
        load_scenario(tmp_path / "s.toml")


def test_assignments_are_toml_or_text():
    words = ["a=1", "b.c=[1, 2.5]", "d=cdl-c", "e=inf", "f=", "g=x=y"]
    assert parse_assignments(words) == {"a": 1, "b.c": [1, 2.5], "d": "cdl-c", "e": np.inf, "f": None, "g": "x=y"}


def test_sweeps_variants_and_chain_keys_combine(small):
    scenario = small(
        sweep={"upsampler.threshold": np.array([1, 2]), "panel": {"A": {"gnb.rows": 2}, "B": {"gnb": {"rows": 3}}}},
        chain=[
            {"upsampler": "ul-masking", "csi_rs": {"step": 6}},
            {"codec": "pca-ad", "sweep": {"codec.components": [1, 2, 3]}},
        ],
    )
    points, _ = expand(scenario)
    assert len(points) == 2 * 2 * (1 + 3)
    masking, *_, pca = (point.setup for point in points[-4:])
    assert (masking.upsampler.options, masking.gnb.rows, masking.csi_rs.step) == ({"threshold": 2}, 3, 6)
    assert (pca.codec.options, pca.upsampler, pca.csi_rs.step) == ({"components": 3}, None, None)


def test_an_override_is_never_undone_by_the_scenario(small):
    def steps(scenario):
        return [point.setup.grid.pilot_step for point in expand(scenario)[0]]

    swept = small(sweep={"csi_rs.step": [3, 6]}, figure=[{"metric": "nmse_db", "x": "csi_rs.step"}])
    assert steps(load_scenario(swept, {"csi_rs.step": 4})) == [4]
    assert steps(load_scenario(swept, {"csi_rs.density": 0.5})) == [24]
    assert steps(load_scenario(swept, {"sweep.csi_rs.step": [2, 8]})) == [2, 8]
    with pytest.raises(CsiloopError, match="every variant"):
        small({"gnb.rows": 2}, sweep={"panel": {"A": {"gnb.rows": 1}, "B": {"gnb.rows": 4}}})


def test_overrides_reach_chains_and_take_along_what_depended_on_them():
    scenario = load_scenario("Aliasing", {"channel.model": "cdl-c", "chain.ul masking.upsampler.threshold": 3})
    assert scenario.channel.class_mix is None
    assert {chain.name: chain for chain in scenario.chain}["UL Masking"].upsampler.options == {"threshold": 3}
    replaced = load_scenario("aliasing", {"chain": [{"upsampler": "lmmse"}]})
    assert (replaced.baseline, [figure.kind for figure in replaced.figure]) == (None, ["bars"])


def test_the_reference_has_every_key_and_metric():
    def keys(table):
        for name, field in table.model_fields.items():
            if not (table is ChainSettings and name in Cell.model_fields):
                yield name
                yield from keys(inner) if (inner := table_in(field.annotation)) else ()

    reference = (DOCS / "reference/scenarios.md").read_text(encoding="utf-8")
    assert [key for key in (*keys(Scenario), *METRICS) if f"`{key}`" not in reference] == []


RICH = {
    "metrics": ["sgcs"],
    "baseline": "a",
    "channel": {"model": "cdl-c", "file": None},
    "feedback": {"subband_rb": 2},
    "sweep": {"link.snr_db": [0], "panel": {"one": {"gnb.rows": 1, "chain.a.codec": {"name": "pca-ad"}}}},
    "chain": [
        {"name": "a", "codec": {"name": "pca-ad", "components": 1}, "link": {"users": 1}},
        {"upsampler": {"name": "srcnn", "checkpoint": None}, "sweep": {"csi_rs.density": [1], "codec": ["perfect"]}},
    ],
    "figure": [{"metric": "sgcs", "x": "bits", "where": {"chain": "a"}}],
}
ODD = (3, "x", "", True, [], [[1]], ["x"], {}, {"x": {"y": 1}})


def mangled(node):
    """Every copy of a document with one value replaced by one of another type."""
    yield from ODD
    if isinstance(node, dict):
        yield from (node | {key: odd} for key, value in node.items() for odd in mangled(value))
    elif isinstance(node, list):
        yield from ([*node[:at], odd, *node[at + 1 :]] for at, value in enumerate(node) for odd in mangled(value))


def test_a_value_of_the_wrong_type_anywhere_is_refused_in_one_line_or_understood():
    keys = ("chain", "sweep", "figure", "codec", "channel", "channel.file", "chain.a.codec", "chain.a.sweep", "sweep.x")
    attempts = [(document, {}) for document in mangled(RICH) if isinstance(document, dict)]
    attempts += [(RICH, {key: odd}) for key in (*keys, "metrics", "chain.a.link", "seed.x") for odd in ODD]
    refusals = []
    for document, overrides in attempts:
        try:
            load_scenario(document, overrides)
        except CsiloopError as error:
            refusals.append(str(error))
    assert load_scenario(RICH).chain[0].name == "a"
    assert len(refusals) > len(attempts) / 2 and not any("\n" in refusal for refusal in refusals)


def test_figures_wait_for_the_chains_that_a_script_adds(small):
    scenario = small(chain=[], figure=[{"name": "mine", "metric": "sgcs"}]).with_chain("A", codec="type1")
    assert [figure.name for figure in scenario.figure] == ["mine"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"channel.users": 10**12}, "channel.users should be less than or equal to 10000000"),
        ({"codec": {"name": "entropy-ad", "bits": 10**9}}, "takes bits .* to 1,000,000"),
        ({"codec": "entropy-ad", "sweep.codec.bits": [100, 10**9]}, "takes bits .* to 1,000,000"),
        ({f"sweep.{key}": list(range(100)) for key in ("seed", "csi_rs.snr_db", "srs.snr_db")}, "1,000,000 points"),
        ({"sweep.seed": range(10**12)}, "the sweep has 1,000,000,000,000 points"),
        ({"sweep.seed": list(range(200)), "chain.linear.sweep.srs.snr_db": list(range(200))}, "40,000 points"),
    ],
)
def test_requests_past_a_limit_are_refused_before_they_are_expanded(small, changes, cause):
    with pytest.raises(CsiloopError, match=cause):
        small(changes)


def test_too_many_blocks_are_refused(small):
    with pytest.raises(CsiloopError, match="use fewer users or a smaller sweep"):
        Plan(small({"channel.users": 10**7, "block_users": 1}))


def test_setting_a_named_dimension_keeps_that_variant():
    scenario = load_scenario("throughput", {"codec.budget": "64 bits"})
    assert list(scenario.sweep["codec.budget"]) == ["64 bits"]
    with pytest.raises(CsiloopError, match="did you mean '64 bits'"):
        load_scenario("throughput", {"codec.budget": "64 bit"})
