"""Figures as a paper prints them, drawn from made-up tables."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from csiloop.components import CODECS, PREDICTORS, UPSAMPLERS, CsiloopError
from csiloop.sim import load_scenario
from csiloop.sim.report.bars import REPEAT
from csiloop.sim.report.layout import lay_out
from csiloop.sim.report.plots import draw, render
from csiloop.sim.report.styles import LOOKS, styles_of
from csiloop.sim.runner.csv_tables import UserSeries
from csiloop.sim.runner.results import Results
from csiloop.sim.scenario.mathtext import with_math
from csiloop.sim.scenario.sweeps import swept


def results_of(chains, figure, value=lambda row: len(row["chain"]), bits=lambda row: 100, groups=("all",), **keys):
    """Each chain at each point, with the `value` and `bits` that these functions give its row."""
    study = {"metrics": ["sgcs"], "chain": chains, "figure": [{"metric": "sgcs"} | figure]} | keys
    scenario = load_scenario(study)
    sweep, rows = swept(scenario), []
    for chain, group, *point in itertools.product(scenario.chain, groups, *sweep.values()):
        row, labels = {"chain": chain.name, "group": group, "metric": "sgcs"}, dict(zip(sweep, point, strict=True))
        numbers = {"value": value(row | labels), "ci_low": np.nan, "ci_high": np.nan, "samples": 9}
        rows.append(row | numbers | {"bits": bits(row | labels)} | labels)
    return Results(scenario, "", pd.DataFrame(rows), None, {}, [], {})


def drawn(results):
    return draw(results, results.scenario.figure[0])


def texts(canvas):
    return [text.get_text() for text in canvas.findobj(Text)]


def looks(chains, **keys):
    results = results_of(chains, {"kind": "bars"}, **keys)
    return styles_of(lay_out(results, results.scenario.figure[0]).frame, results.scenario.chain)


def test_every_method_has_a_colour_of_its_own():
    assert {*CODECS, *UPSAMPLERS, *PREDICTORS} <= set(LOOKS)
    assert len({colour for colour, _ in LOOKS.values()}) == len(LOOKS)


def test_a_method_looks_the_same_whatever_its_name_its_place_and_its_company():
    chains = [{"codec": "etype2"}, {"codec": "mine:Own"}, {"codec": "pca-ad", "upsampler": "lmmse"}, {"genie": True}]
    chains += [{"predictor": "ar", "codec": "etype2"}, {"name": "etype2, R = 2", "codec": "etype2"}]
    together = looks(chains)
    assert looks(chains[::-1]) == together
    for chain in chains[:5]:
        (alone,) = looks([chain | {"name": "renamed"}]).values()
        assert [alone] == [together[name] for name in looks([chain])]
    by_sweep = looks([{"name": "a"}], sweep={"codec": ["type1", "etype2"]}, value=lambda row: len(row["codec"]))
    assert by_sweep["a"].colour not in (LOOKS["type1"][0], LOOKS["etype2"][0])
    own_sweep = looks([{"name": "a", "sweep": {"codec": ["type1", "etype2"]}}], value=lambda row: len(row["codec"]))
    assert own_sweep["a, etype2"] == together["etype2"]


def test_no_two_series_look_the_same():
    chains = [{"name": f"standard {index}", "codec": "etype2"} for index in range(20)]
    chains += [{"codec": f"mine:Codec{index}"} for index in range(20)]
    styles = looks(chains).values()
    for look in ("line", "bar", "level"):
        assert len({repr(getattr(style, look)) for style in styles}) == 40


def test_a_result_has_one_bar():
    def value(row):
        return {"type1": 1, "pca-ev": 1 + row["codec.components"]}[row["chain"]]

    chains, sweep = [{"codec": "type1"}, {"codec": "pca-ev"}], {"codec.components": [1, 2], "link.snr_db": [0, 10]}
    for figure in (
        {},
        {"x": "codec.components"},
        {"x": "chain"},
        {"series": "codec.components", "rows": "link.snr_db"},
    ):
        canvas = drawn(results_of(chains, {"kind": "bars"} | figure, value, groups=("all", "low"), sweep=sweep))
        assert sorted(bar.get_height() for ax in canvas.axes for bar in ax.patches) == [1, 2, 3]
        assert REPEAT in texts(canvas)


def test_a_result_is_not_shown_at_a_point_that_lacks_it():
    sweep = {"link.snr_db": [0, 10], "csi_rs.snr_db": [0, 10]}
    results = results_of([{"name": "a"}], {"x": "bits"}, sweep=sweep)
    results = replace(results, table=results.table[:3])
    assert [len(ax.lines) for ax in drawn(results).axes] == [1, 1, 1]


@pytest.mark.parametrize(
    ("bits", "stated"),
    [
        (lambda row: 64, ["Feedback: 64 bits per report"]),
        (
            lambda row: 34 if row["chain"] == "type1" else 160 + row["link.snr_db"],
            ["type1 (34 bits)", "etype2 (160–163 bits)"],
        ),
        (lambda row: 100 * (1 + row["link.snr_db"]), ["100 bits", "400 bits"]),
    ],
)
def test_bars_state_their_bits(bits, stated):
    chains, figure = [{"codec": "type1"}, {"codec": "etype2"}], {"kind": "bars", "x": "link.snr_db"}
    results = results_of(chains, figure, lambda row: 1 + row["link.snr_db"], bits, sweep={"link.snr_db": [0, 3]})
    assert set(stated) <= set(texts(drawn(results)))


@pytest.mark.parametrize("key", ["x", "series", "width", "result"])
def test_a_swept_dimension_may_have_any_name(key):
    sweep = {key: {"one": {"gnb.rows": 1}, "three": {"gnb.rows": 3}}}
    canvas = drawn(results_of([{"name": "a"}], {"kind": "bars"}, lambda row: len(row[key]), sweep=sweep))
    assert [(ax.get_title(), ax.patches[0].get_height()) for ax in canvas.axes] == [("one", 3), ("three", 5)]


def test_a_cdf_steps_through_every_user():
    results = results_of([{"name": "a"}, {"name": "b"}], {"kind": "cdf"})
    values = {"a": np.array([0.3, 0.1, np.nan, 0.2, 0.2]), "b": np.random.default_rng(0).random(50_000)}
    series = [UserSeries(chain, 0, "sgcs", users, {}) for chain, users in values.items()]
    few, many = drawn(replace(results, _user_source=series)).axes[0].lines
    np.testing.assert_allclose(few.get_xydata(), [[0.1, 0], [0.1, 0.25], [0.2, 0.5], [0.2, 0.75], [0.3, 1]])
    np.testing.assert_allclose(many.get_xdata(), many.get_ydata(), atol=0.01)
    assert few.get_drawstyle() == "steps-post" and len(many.get_xdata()) < 3000 and drawn(results) is None


@pytest.mark.parametrize(("width", "points"), [(None, 252), ("double", 515.52)])
def test_a_pdf_has_a_columns_width_and_truetype_fonts_and_only_labels_are_mathematics(width, points):
    figure = {
        "width": width,
        "title": r"$\rho_{k}$ for $5 or $6",
        "labels": {"B": r"$\beta$", "link": {"snr_db": "$x$"}},
    }
    results = results_of([{"name": "a_b $5 $x^$"}, {"name": "b"}], figure, sweep={"link.snr_db": [0, 10]})
    pdf = render(results, results.scenario.figure[0], ("pdf",))["pdf"]
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == points
    assert (
        b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Image" not in pdf.replace(b"/ImageB /ImageC /ImageI", b"")
    )
    assert {r"a_b \$5 \$x^\$", r"$\beta$", "$x$", r"$\rho_{k}$ for \$5 or \$6"} <= set(texts(drawn(results)))


def test_a_dollar_that_is_escaped_is_text():
    assert with_math(r"\$a\$ and $b$") == r"\$a\$ and $b$"


@pytest.mark.parametrize(
    ("figure", "refusal"),
    [
        ({"y_label": r"$\nothing$"}, r"is not valid mathtext: Unknown symbol: \\nothing"),
        ({"labels": {"a": "$x^$"}}, "is not valid mathtext"),
        ({"labels": {"c": "x"}}, "unknown name in labels"),
        ({"kind": "cdf", "relative": True}, "takes no x, relative or group"),
        ({"kind": "cdf", "metric": "sgcs_p5"}, "has no CDF"),
    ],
)
def test_a_bad_figure_is_refused_in_one_line_before_the_run(figure, refusal):
    with pytest.raises(CsiloopError, match=refusal) as error:
        results_of([{"name": "a"}], figure)
    assert "\n" not in str(error.value)
