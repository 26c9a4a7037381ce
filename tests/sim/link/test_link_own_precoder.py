"""A precoder of the user's own."""

import sys

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import load_scenario, run

MODULE = """
from pathlib import Path

import numpy as np


def rzf(channels, ranks):
    layers = ranks.max()
    rows = channels[:, :, :layers] * (np.arange(layers) < ranks[..., None])[..., None]
    flat, total = rows.reshape(len(rows), -1, rows.shape[-1]).astype(complex), ranks.sum(axis=1)[:, None, None]
    loading = float(Path(__file__).with_name("loading.txt").read_text()) * total
    beams = np.linalg.solve(flat @ flat.conj().swapaxes(1, 2) + loading * np.eye(flat.shape[1]), flat).conj()
    return (beams / (np.linalg.norm(beams, axis=-1, keepdims=True) + 1e-30) / np.sqrt(total)).reshape(rows.shape)
"""


def study(precoders, metrics=("spectral_efficiency",)):
    document = {"channel": {"model": "cdl-c", "users": 4, "slots": 44}, "carrier": {"resource_blocks": 4}}
    document |= {"gnb": {"rows": 1, "columns": 4}, "ue": {"antennas": 2}, "link": {"users": 2, "rank": 2, "mcs": 8}}
    document |= {"chain": [{"upsampler": "linear"}], "metrics": list(metrics), "sweep": {"link.precoder": precoders}}
    return load_scenario(document | {"feedback": {"reports": 1}})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "Beams.py").write_text(MODULE)
    (tmp_path / "loading.txt").write_text("1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.delitem(sys.modules, "Beams", raising=False)
    return tmp_path


def test_the_users_own_rzf_gives_what_the_built_in_one_does(folder):
    from Beams import rzf

    table = run(
        study(["rzf", "Beams:rzf", lambda *inputs: rzf(*inputs)], ["spectral_efficiency", "throughput_mbps", "bler"])
    )
    for _, values in table.query("group == 'all'").groupby("metric").value:
        assert values.tolist() == pytest.approx([values.iloc[0]] * 3, rel=1e-3)


def test_results_are_kept_only_while_the_precoder_computes_the_same(folder):
    first = run(study(["Beams:rzf"]), folder / "out")
    assert run(study(["Beams:rzf"]), folder / "out").value.tolist() == pytest.approx(first.value.tolist())
    assert '"Beams:rzf"' in (folder / "out" / "scenario.toml").read_text()
    (folder / "loading.txt").write_text("30")
    with pytest.raises(CsiloopError, match="another scenario"):
        run(study(["Beams:rzf"]), folder / "out")


def matched(channels, ranks):
    return channels[:, :, : ranks.max()].conj()


@pytest.mark.parametrize(
    ("precoder", "cause"),
    [
        (matched, "sends a power of"),
        (lambda channels, ranks: channels[0], "should return numbers of shape"),
        (lambda channels, ranks: np.nan * matched(channels, ranks), "not finite"),
        (lambda channels: channels, "must take two arguments"),
        ("nowhere:rzf", "cannot import"),
        ("mmse", "'zf', 'rzf', 'slnr' or 'random'"),
    ],
)
def test_a_precoder_that_breaks_the_contract_is_refused(precoder, cause):
    with pytest.raises(CsiloopError, match=cause):
        run(study([precoder]))
