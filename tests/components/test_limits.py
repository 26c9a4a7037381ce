import inspect

import pytest

from csiloop.components import CODECS, UPSAMPLERS, CsiloopError, Panel, PilotGrid, make_codec, make_upsampler
from csiloop.components.core.catalog import check_limits
from csiloop.components.factory import method_class

LIMITS = [
    (kind, name, option, most)
    for kind, catalog in (("codec", CODECS), ("upsampler", UPSAMPLERS))
    for name, method in catalog.items()
    for option, most in method.limits.items()
]


@pytest.mark.parametrize(("kind", "name", "option", "most"), LIMITS)
def test_an_option_past_its_limit_is_refused_by_name(kind, name, option, most):
    default = inspect.signature(method_class(kind, name)).parameters[option].default
    check_limits(kind, name, {option: default})
    check_limits(kind, name, {option: most})
    make, shape = (make_codec, 13) if kind == "codec" else (make_upsampler, PilotGrid(48, 15e3, range(0, 48, 12)))
    with pytest.raises(CsiloopError, match=f"{option} of at most {most:,}"):
        make(name, Panel(2, 8, 2), shape, **{option: (1, most + 1) if isinstance(default, tuple) else most + 1})


@pytest.mark.parametrize("widths", [[4] * 33, [float("inf")], [float("nan")]])
def test_a_list_of_widths_is_limited_in_length_and_in_each_entry(widths):
    with pytest.raises(CsiloopError, match="widths"):
        check_limits("codec", "DualNet", {"widths": widths})
    check_limits("codec", "mine:DualNet", {"widths": widths})
