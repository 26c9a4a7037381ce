"""`csiloop import` and `csiloop generate` as they are typed, and what they say to bad input."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from csiloop.components import CsiloopError
from csiloop.sim.channels.importing import import_file
from csiloop.sim.channels.importing.listing import describe_file
from csiloop.sim.channels.importing.options import PRESETS
from csiloop.sim.channels.store import open_channel_file
from csiloop.sim.cli import import_

USUAL = "--downlink H_dl --axes user,rx,port,subcarrier --spacing-khz 15 --panel 4x8 --out drop.h5"


def suggested(listing):
    command = next(line for line in listing.splitlines() if "csiloop import" in line).strip().removeprefix("csiloop ")
    return command.replace("KHZ", "15").replace("ROWSxCOLUMNS", "4x8")


@pytest.mark.parametrize("form", ["mat5", "mat73", "h5", "npz"])
def test_the_listing_suggests_a_command_that_works(csiloop, save, gaussian, assert_holds, form):
    down, up = gaussian(3, 1, 32, 24), gaussian(3, 1, 32, 24)
    path = save(form, H_dl=down, H_ul=up, positions=np.ones((3, 3)))
    listing = csiloop(f"import {path.name}")
    assert "[3, 1, 32, 24]  complex" in listing and "positions" in listing
    assert "--downlink H_dl --uplink H_ul --axes user,rx,port,subcarrier" in listing
    assert "3 kept of 3" in csiloop(suggested(listing))
    file = open_channel_file(suggested(listing).split()[-1])
    assert_holds(file, down[:, None])
    assert_holds(file, up[:, None], "uplink")
    assert "a channel file already: 3 users" in csiloop(f"import {file.path}")


def test_the_listing_knows_presets_and_paths(csiloop, save, gaussian):
    assert "--preset csinet" in csiloop(f"import {save('mat5', HT=np.ones((3, 2048)))}")
    assert "Nothing here looks like a channel" in csiloop(f"import {save('mat73', meta={'size': np.ones((1, 4))})}")
    delays_s = np.array([[0, 1e-6, 2e-6]] * 2)
    path = save("npz", dl=gaussian(2, 32, 3), ul=gaussian(2, 32, 3), tau_dl=delays_s, tau_ul=delays_s)
    assert "with delays tau_ul [user 2, path 3]" in csiloop(suggested(csiloop(f"import {path}")))
    assert all(name in import_._PRESETS for name in PRESETS)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("--downlink H", "no variable 'H'; it holds H_dl"),
        ("--axes user,port,subcarrier", r"\[3, 1, 32, 24\], so it needs 4 axes"),
        ("--axes user,rx,subcarrier,port", "24 ports, but a 4x8 panel has 32"),
        ("--axes user,rx,port,subcarier", "did you mean 'subcarrier'"),
        ("--axes user,rx,port,time", "needs a subcarrier"),
        ("--axes user,subcarrier,port,rx", "24 UE antennas"),
        ("--axes user,rx,port,path", "needs its delays"),
        ("--axes user,rx,port,subcarrier:time=5", "does not unpack"),
        ("--axes user,rx,port,reim:subcarrier", "complex already"),
        ("--axes _,rx,port,subcarrier", "does not unpack"),
        ("--panel 32", "ROWSxCOLUMNS"),
        ("--panel 4x4x3", "polarizations"),
        ("--spacing-khz 15000", "spacing_khz"),
        ("--subcarriers 70000", "subcarriers.* 16,?384"),
        ("--downlink-ghz 2140", "downlink_ghz"),
        ("--preset cost", "unknown preset"),
        ("--downlink magnitudes", "is real"),
        ("--downlink narrow", "one subcarrier"),
        ("--downlink zeros", "none of the users is usable: 3 all zero"),
        ("--downlink note", "note holds text"),
        ("--downlink sparse", "sparse"),
        ("--downlink ragged", "differ in their subcarrier axis"),
        ("--uplink fewer", "different users"),
        ("--uplink comb", "--uplink-step 2"),
        ("--centered", "is for paths and taps"),
        ("--delay-unit ns", "is for paths"),
        ("--accept lat", "did you mean 'late'"),
        ("--conjugate-uplink", "give --uplink"),
        ("--uplink-imag magnitudes", "needs the uplink"),
        ("--downlink-imag magnitudes", "must be real"),
        ("--downlink magnitudes --downlink-phases magnitudes", "needs --gain-unit"),
        ("--gain-unit db", "add --downlink-phases"),
        ("--picture drop.mat", "ends in .png"),
        ("--out drop.npz", "ends in .h5"),
        ("--out taken.h5", "never overwrites"),
    ],
)
def test_bad_options_get_one_line_and_write_nothing(csiloop, gaussian, change, named):
    h = gaussian(3, 1, 32, 24)
    ragged = np.empty(2, object)
    ragged[0], ragged[1] = h[0], h[1, ..., :5]
    others = {"magnitudes": abs(h), "narrow": h[..., 0], "zeros": 0 * h, "fewer": h[:2], "comb": h[..., ::2]}
    scipy.io.savemat("drop.mat", {"H_dl": h, "note": "hi", "sparse": scipy.sparse.eye(3), "ragged": ragged} | others)
    Path("taken.h5").write_text("precious")
    with pytest.raises(CsiloopError, match=named):
        csiloop(f"import drop.mat {USUAL} {change}")
    assert sorted(path.name for path in Path().iterdir()) == ["drop.mat", "taken.h5"]
    assert Path("taken.h5").read_text() == "precious"


def test_missing_options_are_named(csiloop, save, gaussian):
    with pytest.raises(CsiloopError, match="needs axes, panel"):
        csiloop(f"import {save('npz', H=gaussian(2, 4, 4))} --spacing-khz 15")


@pytest.mark.parametrize("form", ["mat5", "mat73", "h5", "npz", "npz-compressed", "npy"])
def test_a_file_cut_anywhere_gets_one_line(save, tmp_path, out, gaussian, form):
    path, channel = tmp_path / "H.npy", gaussian(3, 1, 4, 24)
    np.save(path, channel)
    content = (path := path if form == "npy" else save(form, H=channel)).read_bytes()
    for size in (0, 3, 20, 127, *np.random.default_rng(0).integers(130, len(content), 8), len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(CsiloopError, match=path.name) as error:
            import_file(path, out=out, downlink="H", axes="user,rx,port,subcarrier", panel="2x2", spacing_khz=15)
        assert "\n" not in str(error.value) and not out.exists()


def test_pickles_are_never_loaded(csiloop, tmp_path):
    class Leaves:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.save("H_dl.npy", np.array([Leaves()]), allow_pickle=True)
    np.savez("objects.npz", H_dl=np.array([Leaves()]))
    Path("plain.npy").write_bytes(pickle.dumps(Leaves()))
    assert "pickled" in csiloop("import H_dl.npy") and "pickled" in csiloop("import objects.npz")
    for name in ("H_dl.npy", "objects.npz", "plain.npy"):
        with pytest.raises(CsiloopError, match="never loads"):
            csiloop(f"import {name} {USUAL}")
    assert not (tmp_path / "unpickled").exists()


def test_matlab_objects_and_foreign_files_are_named(csiloop, save):
    path = save("mat73", H_dl=np.ones((1, 6), np.uint32))
    with h5py.File(path, "r+") as file:
        file["H_dl"].attrs["MATLAB_object_decode"] = 3
    assert "save its arrays" in describe_file(path)
    Path("notes.txt").write_text("not channels")
    for name, named in ((path, "MATLAB object"), ("notes.txt", "MAT, HDF5, npz and npy"), ("none.mat", "no file")):
        with pytest.raises(CsiloopError, match=named):
            csiloop(f"import {name} {USUAL}")


def test_generate_then_import(csiloop):
    Path("study.toml").write_text('channel = { model = "random-paths" }\n[[chain]]\nupsampler = "linear"\n')
    small = "--set channel.users=3 --set carrier.resource_blocks=4"
    assert "Wrote 3 users" in csiloop(f"generate study.toml {small} --out direct.h5")
    csiloop("generate study.toml --channels direct.h5 --out copy.mat")
    csiloop(suggested(csiloop("import copy.mat")))
    direct, copy = (open_channel_file(name)[:].response("uplink") for name in ("direct.h5", "copy.h5"))
    np.testing.assert_allclose(copy, direct, atol=1e-5)
