"""Intervals as they are printed and drawn."""

import numpy as np
import pandas as pd
import pytest

from csiloop.sim import load_scenario
from csiloop.sim.report import curves, plots
from csiloop.sim.report.summary import summarize
from csiloop.sim.runner.results import Results


def table_of(metric, *estimates):
    table = pd.DataFrame(estimates, columns=["value", "ci_low", "ci_high"])
    return table.assign(
        chain="a", group="all", metric=metric, samples=9, bits=1.0, **{"link.snr_db": range(len(table))}
    )


def axes_of(table, **figure):
    figure = {"metric": "bler", "x": "link.snr_db"} | figure
    study = {"metrics": ["bler"], "channel": {"slots": 9}, "sweep": {"link.snr_db": list(range(len(table)))}}
    scenario = load_scenario(study | {"chain": [{"name": "a"}], "figure": [figure]})
    results = Results(scenario, "", table, None, {}, [], {})
    return plots.draw(results, scenario.figure[0]).axes[0]


@pytest.mark.parametrize(
    ("metric", "estimate", "text"),
    [
        ("bler", (0, 0, 0.1072), "0.0000 (0.0000 to 0.1072)"),
        ("bler", (1, 0.8928, 1), "1.000 (0.893 to 1.000)"),
        ("throughput_mbps", (76.9, 75.7, 78.1), "76.9 ± 1.2"),
        ("throughput_mbps", (76.9, np.nan, np.nan), "76.9"),
        ("nmse_db", (-15.5, -16.4, -13.2), "-15.5 (-16.4 to -13.2)"),
        ("nmse_db", (-20.01, -20.03, -19.99), "-20.01 ± 0.02"),
    ],
)
def test_an_interval_is_true_as_printed(metric, estimate, text):
    assert summarize(table_of(metric, estimate).assign(Heading=metric), [])[1][-1] == text


@pytest.mark.parametrize("kind", ["lines", "bars"])
def test_points_without_errors_are_drawn_as_upper_bounds(kind):
    ax = axes_of(table_of("bler", (0.5, 0.3, 0.7), (0, 0, 0.1), (0, 0, 0.05)), log_y=True, kind=kind)
    (bounds,) = (line for line in ax.lines if np.array_equal(line.get_marker(), curves.ARROW))
    np.testing.assert_allclose(bounds.get_xydata(), [[1, 0.1], [2, 0.05]])
    assert ax.get_xlim()[1] > 2 and ax.get_ylim()[0] < 0.05


def test_the_band_has_a_gap_where_an_interval_is_empty():
    ax = axes_of(table_of("bler", (0.5, 0.3, 0.6), (0.4, 0.3, 0.7), (0.3, np.nan, np.nan), (0.2, 0.1, 0.5)))
    band, bars = ax.collections
    assert 2 not in np.concatenate([path.vertices[:, 0] for path in band.get_paths()])
    np.testing.assert_allclose(bars.get_segments(), [[[3, 0.1], [3, 0.5]]])
