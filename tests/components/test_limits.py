import inspect
import subprocess
import sys

import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, PilotGrid
from csiloop.components.core.catalog import CATALOGS, check_values
from csiloop.components.core.options import Number, OneOf, Whole, Widths
from csiloop.components.factory import method_class
from csiloop.components.feedback import etype2, etype2_doppler, fetype2

OPTIONS = [
    (kind, name, option, values)
    for kind, catalog in CATALOGS.items()
    for name, method in catalog.items()
    for option, values in {**method.options, **method.sizes}.items()
]


@pytest.mark.parametrize(("kind", "name", "option", "values"), OPTIONS)
def test_a_constructor_takes_its_default_and_refuses_what_the_catalogue_rules_out(kind, name, option, values):
    cls = method_class(kind, name)
    check_values(kind, name, {option: inspect.signature(cls).parameters[option].default})
    shape = PilotGrid(48, 15e3, range(0, 48, 12)) if kind == "upsampler" else 13
    too_large = [values.most + 1, (1, values.most + 1)] if hasattr(values, "most") else []
    for bad in (-1, "x", np.nan, *too_large):
        with pytest.raises(CsiloopError, match=f"{name} takes {option} "):
            cls(Panel(2, 8, 2), shape, **{option: bad})


@pytest.mark.parametrize(
    ("values", "good", "bad"),
    [
        (Whole(4, 8, even=True), [4, np.int64(8)], [2, 5, 10, 4.0, True]),
        (Number(0, 2, above=True), [1e-9, 2, np.float32(1)], [0, 2.1, True, "1"]),
        (Number(0), [0, 1e99], [-1e-9, np.inf]),
        (OneOf((1, "A")), [1, "a", "A"], [True, 1.0, "1", [1]]),
        (OneOf((True, False)), [True, np.False_], [1, "true"]),
        (Widths(4), [[4] * 32, (1,)], [[4] * 33, [0], [5], [np.inf], 4]),
        (Widths(4, 2), [(1, 4)], [(1,), (1, 2, 3)]),
    ],
)
def test_the_edges_of_each_kind_of_value(values, good, bad):
    assert [value in values for value in (*good, *bad)] == [True] * len(good) + [False] * len(bad)


def test_the_catalogue_has_each_releases_combinations_and_leaves_users_methods_alone():
    for name, module in {"etype2": etype2, "etype2-doppler": etype2_doppler, "fetype2": fetype2}.items():
        assert list(CATALOGS["codec"][name].options["combination"].choices) == list(module.COMBINATIONS)
    check_values("codec", "mine:DualNet", {"widths": [4] * 33})


REFUSALS = """
import sys
from csiloop.components import CsiloopError
from csiloop.components.core.catalog import CATALOGS
from csiloop.sim import load_scenario

chains = [{kind: {"name": name, option: bad}} for kind, catalog in CATALOGS.items() for name, method in catalog.items()
          for option in method.options for bad in (-1, "x")]
for keys in [*({"chain": [chain]} for chain in chains), {"gnb": {"polarizations": "2"}}]:
    try:
        load_scenario(keys)
        sys.exit(f"{keys} was taken")
    except CsiloopError as error:
        last = error
print(last, "keras" in sys.modules)
"""


def test_a_scenarios_bad_values_are_refused_before_keras_loads():
    printed = subprocess.check_output([sys.executable, "-c", REFUSALS], text=True)
    assert printed == "gnb.polarizations should be 1 or 2, not the text '2'; leave out the quotes False\n"
