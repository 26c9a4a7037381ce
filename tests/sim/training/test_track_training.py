"""The training of `entropy-track`."""

import numpy as np
import pytest

from csiloop.components import Panel
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.feedback.tracking import forecast, position_prior
from csiloop.components.feedback.tracking.features import TERMS
from csiloop.components.feedback.tracking.model import Model, shipped_weights
from csiloop.sim.training import track
from csiloop.sim.training.track_positions import FIRST_GUESS, Listed, refitted
from csiloop.sim.training.track_rows import run_user


def test_the_command_lowers_its_losses_and_writes_weights_of_the_shipped_shapes(tmp_path, monkeypatch, capsys):
    small = {"channel": {"model": "random-paths"}, "gnb": {"rows": 1, "columns": 2}, "carrier": {"resource_blocks": 8}}
    monkeypatch.setattr(track, "SYSTEMS", ((1, small | {"ue": {"antennas": 2}}),))
    for name, value in {"_USERS_PER_ROUND": 4, "_STEPS": ((30, 64), (30, 64)), "_BITS": (60, 61)}.items():
        monkeypatch.setattr(track, name, value)
    track.main(["--out", str(tmp_path / "weights.npz"), "--users", "4", "--reports", "5", "--rounds", "2"])
    written = read_checkpoint(tmp_path / "weights.npz")
    assert [x.shape for x in written.weights] == [x.shape for x in shipped_weights().arrays()]
    assert written.training["rounds"] == 2
    first, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first
    assert [path.name for path in tmp_path.iterdir()] == ["weights.npz"]


def test_the_command_leaves_a_file_that_is_in_its_way(tmp_path):
    (tmp_path / "mine.npz").write_text("mine")
    with pytest.raises(SystemExit, match="overwrites nothing"):
        track.main(["--out", str(tmp_path / "mine.npz"), "--users", "0", "--rounds", "0"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_rows_hold_the_very_innovations_that_the_encoder_aimed_at():
    """What the gates leave of a row's miss is, in size, at least how far the encoder's target lay along its point."""
    rng, weights = np.random.default_rng(0), shipped_weights()
    paths = np.exp(2j * np.pi * rng.uniform(-0.3, 0.3, (3, 5, 1)) * np.arange(8))
    channels = np.einsum("pt,pa,pf->taf", *paths)[:, None].astype(np.complex64)
    lost = np.arange(8) == 4
    parts = run_user(Model(Panel(1, 4, 2), 8, 1, 200, weights), channels, 0, lost, rng)[0]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    gates = forecast.run(weights.forecast, rows["features"][:, None])[:, 0, -2 * TERMS :].reshape(-1, 2, TERMS)
    gates, terms, misses = (x[:, 0] + 1j * x[:, 1] for x in (gates, rows["terms"], rows["misses"]))
    innovations = abs(misses[:, -1] - (gates * terms).sum(axis=1)) * 2 ** (-rows["context"][:, 1] / 2)
    far = rows["ring"] > 2
    assert far.sum() > 10
    assert innovations[far] == pytest.approx(rows["reach"][far], rel=0.1)


def test_the_position_prior_learns_that_new_atoms_share_a_delay():
    rng, sizes = np.random.default_rng(0), (32, 1, 160)
    lists = [Listed(sizes, np.int32([[0, 0, d], [rng.integers(32), 0, d]]), 1) for d in rng.integers(160, size=60)]
    parameters, bits = FIRST_GUESS, []
    for _ in range(5):
        parameters, before = refitted(parameters, lists)
        bits.append(before)
    assert bits == sorted(bits, reverse=True)
    assert bits[-1] == pytest.approx(np.log2(32), abs=0.4)
    assert len(parameters) == position_prior.KINDS
