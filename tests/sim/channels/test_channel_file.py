"""Generating, storing and exporting channels."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from csiloop.components import CsiloopError, Panel
from csiloop.sim.channels import exporting, store, writing
from csiloop.sim.channels.generating import generate, save_channels
from csiloop.sim.channels.importing import import_file
from csiloop.sim.channels.responses import delay_profile, profile_delay_spread
from csiloop.sim.channels.source import DrawnChannels
from csiloop.sim.channels.store import open_channel_file
from csiloop.sim.channels.writing import claimed_file, seal_channel_file
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound

SMALL = {
    "channel": {"model": "random-paths", "users": 11, "slots": 2, "slot_ms": 5},
    "carrier": {"resource_blocks": 4, "spacing_khz": 30, "downlink_ghz": 3.5},
    "gnb": {"rows": 1, "columns": 2},
    "ue": {"antennas": 2},
}
SYSTEM = System(**SMALL)
VERSION_1 = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def few_users_a_block(monkeypatch):
    for module in (store, writing):
        monkeypatch.setattr(module, "BLOCK_BYTES", 20_000)


def content_of(path):
    """Some releases of h5py stamp a file with the time, so channel files are compared by what they hold."""
    return (open_channel_file(path).fingerprint, *described(path)) if path.suffix == ".h5" else path.read_bytes()


@pytest.mark.parametrize("kind", ["paths", "responses"])
def test_a_version_1_file_keeps_opening_whole(kind):
    file = open_channel_file(VERSION_1 / f"version-1-{kind}.h5")
    assert (len(file), file.panel, file.rx_antennas, file.content) == (3, Panel(1, 2, 2), 1, "band")
    assert (file.carrier.width, file.carrier.spacing_khz, file.carrier.uplink_ghz) == (24, 30, 1.8)
    np.testing.assert_allclose(file.times_s, [0, 0.005])
    # User u has one path of (u + 1) µs, whose phase turns by port, snapshot and link.
    user, time, port, tone = np.ogrid[:3, :2, :4, :24]
    for turn, link in enumerate(("downlink", "uplink")):
        expected = np.exp(1j * (port + 2 * time + turn) - 2j * np.pi * tone * 30e3 * (user + 1) * 1e-6)
        np.testing.assert_allclose(file[:].response(link)[:, :, 0], expected, atol=1e-5)


@pytest.mark.parametrize("responses", [False, True])
def test_a_generated_file_gives_the_scenarios_channels_and_pilots(tmp_path, responses):
    path = save_channels(SYSTEM, tmp_path / "new folder" / "каналы.h5", responses)
    drawn, file = generate(SYSTEM), pickle.loads(pickle.dumps(open_channel_file(path)))
    assert os.listdir(path.parent) == [path.name]
    assert len(file[20:]) == 0
    for link in ("downlink", "uplink"):
        np.testing.assert_allclose(file[3:9].response(link), drawn[3:9].response(link), atol=1e-5)
    np.testing.assert_array_equal(file[:].delay_spread_s, drawn.delay_spread_s)

    ideal = {"csi_rs": {"mode": "ideal"}}
    adopted = System(channel={"file": path}, gnb={"rows": 8}, **ideal)
    assert (adopted.gnb, adopted.carrier, adopted.ue) == (SYSTEM.gnb, SYSTEM.carrier, SYSTEM.ue)
    assert (adopted.channel.users, adopted.channel.slots, adopted.channel.slot_ms) == (11, 2, 5)
    assert System(**adopted.model_dump()) == adopted
    stored, direct = sound(generate(adopted)[4:], adopted, 1), sound(drawn[4:], System(**SMALL, **ideal), 1)
    np.testing.assert_allclose(stored.pilots, direct.pilots, atol=1e-5)
    np.testing.assert_allclose(stored.uplink, direct.uplink, atol=1e-5)
    assert [len(generate(System(channel={"file": path, "users": cap}))) for cap in (4, 99)] == [4, 11]


@pytest.mark.parametrize("responses", [None, False])
@pytest.mark.parametrize(("name", "mat5_bytes"), [("x.npz", 0), ("x.mat", 2**28), ("x.mat", 0)])
def test_exports_open_elsewhere_and_import_back(tmp_path, monkeypatch, name, mat5_bytes, responses):
    monkeypatch.setattr(exporting, "LARGEST_MAT5_BYTES", mat5_bytes)
    path, drawn = save_channels(SYSTEM, tmp_path / name, responses), generate(SYSTEM)
    assert os.listdir(tmp_path) == [name]
    key, expected = ("H_ul", drawn.response("uplink")) if responses is None else ("gains_ul", drawn.uplink.gains)
    if name == "x.npz" or mat5_bytes:
        stored = (scipy.io.loadmat if mat5_bytes else np.load)(path)[key]
    else:
        assert scipy.io.matlab.matfile_version(path) == (2, 0)
        with h5py.File(path) as file:
            stored = file[key][()].view(np.complex64).T
    np.testing.assert_allclose(stored, expected, atol=1e-5)

    back = import_file(path, out=tmp_path / "back.h5")
    assert (back.panel, back.carrier, back.times_s[1]) == (drawn.panel, drawn.carrier, 0.005)
    np.testing.assert_allclose(back[:].response("uplink"), drawn.response("uplink"), atol=1e-5)


@pytest.mark.parametrize("name", ["x.h5", "x.npz"])
def test_a_full_disk_leaves_nothing_that_looks_whole_and_the_same_call_goes_on(tmp_path, monkeypatch, name):
    whole, syncs, sync = save_channels(SYSTEM, tmp_path / "whole" / name), [], writing._sync

    def fills_up(file):
        syncs.append(sync(file))
        if len(syncs) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing, "_sync", fills_up)
    with pytest.raises(CsiloopError, match="No space left on device; the same command will go on"):
        save_channels(SYSTEM, tmp_path / name)
    assert not (tmp_path / name).exists()
    (partial,) = tmp_path.glob("*.csiloop-progress/*/x.h5")
    with pytest.raises(CsiloopError, match="unfinished"):
        open_channel_file(partial)

    with pytest.raises(CsiloopError, match="unfinished work with other settings"):
        save_channels(SYSTEM.model_copy(update={"seed": 2}), tmp_path / name)
    drawn, draw, done = [], DrawnChannels.__getitem__, writing.users_written(partial)
    monkeypatch.setattr(DrawnChannels, "__getitem__", lambda self, run: drawn.append(run.start) or draw(self, run))
    assert content_of(save_channels(SYSTEM, tmp_path / name)) == content_of(whole)
    assert drawn[0] == done > 0
    assert sorted(os.listdir(tmp_path)) == ["whole", name]


def test_generate_goes_on_after_sigkill(tmp_path):
    script = f"""
import os, signal
from csiloop.sim.channels import generating, writing
from csiloop.sim.signals.settings import System
writing.BLOCK_BYTES, syncs = 20_000, []
writing._sync = lambda file: syncs.append(file.flush()) or len(syncs) < 3 or os.kill(os.getpid(), signal.SIGKILL)
generating.save_channels(System(**{SMALL}), "killed.h5")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    (partial,) = tmp_path.rglob("killed.h5")
    assert 0 < writing.users_written(partial) < 11
    resumed, whole = (save_channels(SYSTEM, tmp_path / name) for name in ("killed.h5", "whole.h5"))
    assert content_of(resumed) == content_of(whole)


def test_hdf5_survives_a_write_that_fails(tmp_path):
    script = f"""
import resource
from csiloop.components import CsiloopError
from csiloop.sim.channels import exporting, generating
from csiloop.sim.signals.settings import System
exporting.LARGEST_MAT5_BYTES = 0
system = System(**{SMALL} | {{"carrier": {{"resource_blocks": 52}}}})
for name, limit in (("x.h5", 1000), ("x.mat", 300_000)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        generating.save_channels(system, name)
    except CsiloopError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("File too large")) == (0, "", 2)
    (left,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert left.parts[-3] == "x.mat.csiloop-progress" and len(open_channel_file(left)) == 11


def test_what_exists_or_cannot_fit_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.delattr(DrawnChannels, "__getitem__")
    (tmp_path / "mine.h5").write_text("precious")
    with pytest.raises(CsiloopError, match="never overwrites"):
        save_channels(SYSTEM, tmp_path / "mine.h5")
    huge = System(channel={"users": 10**7, "slots": 1000})
    with pytest.raises(CsiloopError, match=r"needs about 123 TB"):
        save_channels(huge, tmp_path / "huge.h5")
    with pytest.raises(CsiloopError, match="GB of memory"):
        generate(huge)
    with pytest.raises(CsiloopError, match=r"x\.csv"):
        save_channels(SYSTEM, tmp_path / "x.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("name", ["x.h5", "x.npz"])
def test_a_second_writer_is_refused_and_a_file_that_appears_meanwhile_survives(tmp_path, name):
    (tmp_path / f"{name}.partial").write_text("mine")
    with pytest.raises(CsiloopError, match="never overwrites"), claimed_file(tmp_path / name) as path:
        path.write_text("first writer's")
        with pytest.raises(CsiloopError, match="being written"):
            save_channels(SYSTEM, tmp_path / name)
        (tmp_path / name).write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_the_fingerprint_follows_the_content(tmp_path):
    seeds = enumerate((1, 1, 2))
    paths = [save_channels(SYSTEM.model_copy(update={"seed": seed}), tmp_path / f"{n}.h5") for n, seed in seeds]
    first, same, other = map(open_channel_file, paths)
    assert first.fingerprint == same.fingerprint != other.fingerprint
    paths[2].replace(paths[0])
    with pytest.raises(CsiloopError, match="replaced while in use"):
        first[:1]


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda file: file.attrs.modify("version", 4), "version 4"),
        (lambda file: file.attrs.modify("version", 1), "damaged"),
        (lambda file: file.attrs.modify("spacing_khz", 15), "its description fails"),
        (lambda file: file.pop("uplink"), "its description fails"),
        (lambda file: file.attrs.pop("format"), "csiloop import"),
        (lambda file: file.attrs.modify("rows", 3), "does not agree"),
        (lambda file: file.attrs.pop("spacing_khz"), "spacing_khz is missing"),
        (lambda file: file.pop("uplink/delays_s"), "damaged"),
        (lambda file: file["downlink/gains"].__setitem__(4, 1), "user 4 fails"),
        (lambda file: file["delay_spread_s"].__setitem__(10, 1), "user 10 fails"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, damage, named):
    path = save_channels(SYSTEM, tmp_path / "x.h5")
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(CsiloopError, match=named) as error:
        open_channel_file(path)[:]
    assert "x.h5" in str(error.value) and "\n" not in str(error.value)


def described(path):
    file = open_channel_file(path)
    users = file[:]
    return file.header, *(x.tobytes() for x in (users.delay_spread_s, users.response(), users.response("uplink")))


@pytest.mark.parametrize("kind", ["new", "paths", "responses"])
def test_damage_anywhere_is_refused_unless_it_changes_nothing(tmp_path, kind):
    tiny = System(**SMALL | {"channel": {"model": "cdl-d", "users": 3}, "ue": {}})
    path = save_channels(tiny, tmp_path / "x.h5") if kind == "new" else VERSION_1 / f"version-1-{kind}.h5"
    content, (header, *whole), refused = path.read_bytes(), described(path), 0
    rng = np.random.default_rng(0)
    for number, position in enumerate(rng.integers(len(content), size=150)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << number % 8
        (tmp_path / f"{number}.h5").write_bytes(damaged)
        try:
            read_header, *read = described(tmp_path / f"{number}.h5")
        except CsiloopError as error:
            refused += "\n" not in str(error)
        else:
            # Version 1 has no check on the free text in `origin`.
            unchecked = {} if kind == "new" else {"origin": header.origin}
            assert read == whole and read_header.model_copy(update=unchecked) == header
    assert refused > 20


@pytest.mark.parametrize("version", [1, 2])
def test_zeros_among_the_text_attributes_do_not_hang_the_reader(tmp_path, version):
    path = VERSION_1 / "version-1-paths.h5" if version == 1 else save_channels(SYSTEM, tmp_path / "x.h5")
    content = bytearray(path.read_bytes())
    start = content.index(b"csiloop-channels") - 16
    content[start : start + 64] = bytes(64)
    (tmp_path / "zeros.h5").write_bytes(content)
    script = "from csiloop.sim import open_channel_file; open_channel_file('zeros.h5')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "text attributes cannot be read" in done.stderr


def test_the_fingerprint_is_given_only_for_a_whole_file(tmp_path):
    path = save_channels(SYSTEM, tmp_path / "x.h5")
    assert open_channel_file(path).fingerprint
    with h5py.File(path, "r+") as file:
        file["uplink/gains"][10] = 1
    with pytest.raises(CsiloopError, match="user 10 fails"):
        _ = open_channel_file(path).fingerprint


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_edited_in_place_opens_once_it_is_sealed(tmp_path, version):
    path = tmp_path / "x.h5"
    shutil.copy(VERSION_1 / "version-1-paths.h5", path) if version == 1 else save_channels(SYSTEM, path)
    before = open_channel_file(path).fingerprint, open_channel_file(path)[:].response()
    with h5py.File(path, "r+") as file:
        file["downlink/gains"][1] *= -1
    with pytest.raises(CsiloopError, match="seal_channel_file"):
        open_channel_file(path)[:]
    seal_channel_file(path)
    assert open_channel_file(path).fingerprint != before[0] and os.listdir(tmp_path) == ["x.h5"]
    np.testing.assert_allclose(open_channel_file(path)[1:2].response(), -before[1][1:2], atol=1e-6)

    for value in (0, np.nan):
        with h5py.File(path, "r+") as file:
            file["uplink/gains"][2] = value
        seal_channel_file(path)
        with pytest.raises(CsiloopError, match="all-zero or NaN"):
            open_channel_file(path)[:]


def test_a_truncated_foreign_or_missing_file_gets_one_line(tmp_path):
    content = save_channels(SYSTEM, tmp_path / "x.h5").read_bytes()
    for size, named in ((0, "not a csiloop"), (100, "truncated"), (len(content) - 1, "truncated")):
        (tmp_path / "cut.h5").write_bytes(content[:size])
        with pytest.raises(CsiloopError, match=named):
            open_channel_file(tmp_path / "cut.h5")
    with pytest.raises(CsiloopError, match="no channel file"):
        open_channel_file(tmp_path / "none.h5")


@pytest.mark.parametrize("spread_s", [0, 300e-9, 1200e-9])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_delay_spread_of_a_response_is_that_of_its_paths(spread_s, noise):
    # Two equal paths on different ports have half their distance as their spread.
    response = np.exp(-2j * np.pi * 15e3 * np.outer([0.03e-6, 0.03e-6 + 2 * spread_s], np.arange(624)))[None, None]
    response = response + noise * np.random.default_rng(0).standard_normal(response.shape)
    assert profile_delay_spread(delay_profile(response), 15e3)[0] == pytest.approx(spread_s, abs=25e-9)
