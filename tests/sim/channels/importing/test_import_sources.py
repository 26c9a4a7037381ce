"""Channels that are spread over cells, variables or files, Sionna's layouts, and the commands that are suggested."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from csiloop.components import CsiloopError
from csiloop.sim import generate, import_channels, import_file, load_scenario, open_channel_file
from csiloop.sim.core.runtime import load_keras

BASIC = {"axes": "user,rx,port,subcarrier", "panel": "2x4x2", "spacing_khz": 30}
FORMS = ["mat5", "mat73", "h5", "npz"]


@pytest.fixture
def suggestions(csiloop):
    """Runs the commands that the listing suggests, and yields each one's channel file, or None if it was stopped."""

    def run(source, subcarriers=240):
        listing = csiloop(f"import {source}")
        commands = re.findall(r"^  csiloop (.*) --out \S+$", listing, re.MULTILINE)
        assert commands and ("ambiguous" in listing) == (len(commands) > 1), listing
        for command in commands:
            command = command.replace("KHZ", "30").replace("ROWSxCOLUMNS", "2x4x2").replace("SUBCARRIERS", "240")
            out = f"suggested{len(list(Path().iterdir()))}.h5"
            try:
                csiloop(f"{command} --out {out}" + f" --subcarriers {subcarriers}" * ("-delays" in command))
                yield open_channel_file(out)
            except CsiloopError:
                yield None

    return run


@pytest.mark.parametrize("seed", range(32))
def test_a_single_suggestion_is_right_and_candidates_hold_the_right_one(seed, drop, save, suggestions, assert_holds):
    rng = np.random.default_rng(seed)
    users = drop(seed, rng.choice([1, 5, 16, 24]), rx=rng.choice([1, 2, 4]), snapshots=rng.choice([1, 1, 3, 14]))
    count, as_paths, packing = rng.choice([48, 72, 128]), seed % 4 == 3, rng.choice(["complex", "complex", "two"])
    truth, order = users.responses(count), rng.permutation(5) if seed % 3 else np.arange(5)
    kept = [axis for axis in order if truth[0].shape[axis] > 1 or rng.random() < 0.5]
    variables = {}
    for name, values in zip(("H_down", "H_up"), users.gains if as_paths else truth, strict=True):
        values = values.transpose(order).reshape([values.shape[axis] for axis in kept])
        variables |= (
            {name: values} if packing == "complex" else {f"{name}_real": values.real, f"{name}_imag": values.imag}
        )
    if as_paths:
        variables["t0"] = users.delays_s if list(order).index(0) < list(order).index(4) else users.delays_s.T

    def is_right(file):
        try:
            assert_holds(file, truth[0])
            assert_holds(file, truth[1], "uplink")
        except AssertionError:
            return False
        return True

    assert any(is_right(file) for file in suggestions(save(rng.choice(FORMS), **variables), count) if file)


def test_matlabs_resource_grid_gets_one_suggestion(drop, save, suggestions, assert_holds):
    truth = drop(users=1, snapshots=14).responses(288)[0]
    (file,) = suggestions(save("mat73", grid=truth[0].transpose(3, 0, 1, 2)))
    assert_holds(file, truth)


def test_four_users_in_one_direction_are_not_taken_for_a_lone_users_antennas(csiloop, save):
    channel = {"model": "cdl-c", "users": 4, "bearing_deg": 20}
    responses = generate(load_scenario({"channel": channel, "carrier": {"resource_blocks": 6}})).response()[:, 0, 0]
    assert "--axes user,port,subcarrier" in csiloop(f"import {save('npz', H=responses)}")


def test_white_noise_has_ambiguous_axes(csiloop, save, gaussian):
    assert "ambiguous" in csiloop(f"import {save('npz', H=gaussian(32, 32, 32))}")


@pytest.mark.parametrize("form", ["mat5", "mat73"])
def test_cells_and_structs_within_each_other(drop, save, cells, suggestions, csiloop, assert_holds, form):
    down, up = drop(users=7).responses()
    users = [{"name": np.ones((1, 1)), "link": {"dl": d[0], "ul": u[0]}} for d, u in zip(down, up, strict=True)]
    path = save(form, sites=cells([{"ue": cells(users[:3])}, {"ue": cells(users[3:])}]))
    assert "sites.ue.link.dl" in csiloop(f"import {path}")
    (file,) = suggestions(path)
    assert_holds(file, down)
    assert_holds(file, up, "uplink")


def test_a_struct_array_with_an_empty_element(drop, save, out, assert_holds):
    down = drop(users=4).responses()[0]
    users = np.array([(np.zeros((0, 0)) if index == 1 else user[0],) for index, user in enumerate(down)], [("H", "O")])
    assert_holds(import_file(save("mat5", ue=users), out=out, downlink="ue.H", **BASIC), down[[0, 2, 3]])


@pytest.mark.parametrize("names", [("Hr", "Hi"), ("I", "Q"), ("real_part", "imag_part")])
def test_parts_in_two_variables(drop, save, out, suggestions, assert_holds, names):
    down = drop().responses()[0]
    path = save("mat73", **dict(zip(names, (down[:, 0].real, down[:, 0].imag), strict=True)))
    for axes in (BASIC["axes"], "user,reim,port,subcarrier"):
        with pytest.raises(CsiloopError, match=f"--downlink-imag {names[1]}"):
            import_file(path, out=out, downlink=names[0], **BASIC | {"axes": axes})
    (file,) = suggestions(path)
    assert_holds(file, down)
    assert_holds(import_channels(down[:, 0].real, downlink_imag=down[:, 0].imag, out=out, **BASIC), down)


@pytest.mark.parametrize(
    "fields", [[("r", "<i2"), ("i", "<i2")], [("I", ">i4"), ("Q", ">i4")], [("imag", "i1"), ("real", "i1")]]
)
@pytest.mark.parametrize("form", ["h5", "npz", "array"])
def test_pairs_of_integers(drop, save, out, assert_holds, fields, form):
    down = drop().responses()[0]
    down = np.round(120 * down / abs(down).max(axis=(1, 2, 3, 4), keepdims=True))
    pairs = np.empty(down[:, 0].shape, fields)
    for name in pairs.dtype.names:
        pairs[name] = down[:, 0].real if name in ("r", "I", "real") else down[:, 0].imag
    file = (
        import_channels(pairs, out=out, **BASIC)
        if form == "array"
        else import_file(save(form, H=pairs), out=out, **BASIC)
    )
    assert_holds(file, down)


@pytest.mark.parametrize("suffix", ["mat", "npy", "npz"])
def test_one_file_for_each_user_in_natural_order(drop, csiloop, suggestions, assert_holds, suffix):
    down, up = drop().responses(48)
    for folder, link in (("dl", down), ("ul", up)):
        Path(folder).mkdir()
        for number, user in enumerate(link[:, 0], start=2):
            write = {"mat": lambda path, H: scipy.io.savemat(path, {"H": H}), "npy": lambda path, H: np.save(path, H)}
            write.get(suffix, np.savez)(f"{folder}/ue{number}.{suffix}", H=user)
    listed = " ".join(sorted(map(str, Path("dl").iterdir())))
    for index, (source, uplink) in enumerate([("dl", "ul"), (listed, f"'ul/ue*.{suffix}'"), ("'dl/*'", "ul")]):
        flags = f"--uplink {uplink} --axes rx,port,subcarrier --panel 2x4x2 --spacing-khz 30 --out {index}.h5"
        printed = csiloop(f"import {source} {flags}")
        assert f"12 files, in natural order: dl/ue2.{suffix}, dl/ue3.{suffix}, …, dl/ue13.{suffix}" in printed
        assert_holds(open_channel_file(f"{index}.h5"), down)
        assert_holds(open_channel_file(f"{index}.h5"), up, "uplink")
    assert_holds(next(suggestions("dl")), down)
    with pytest.raises(CsiloopError, match="both links"):
        csiloop("import dl ul")
    np.savez("dl/ue99.npz", G=down[0, 0], note=1)
    with pytest.raises(CsiloopError, match=r"ue99\.npz shares no variable"):
        csiloop("import dl")


def test_one_group_for_each_user(drop, tmp_path, suggestions, assert_holds):
    down = drop().responses()[0]
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        file.update({f"ue{number}/H": user[0] for number, user in enumerate(down)})
    (file,) = suggestions("groups.h5")
    assert_holds(file, down)


@pytest.mark.parametrize("gnb_receives", [False, True])
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("preset", ["sionna", "sionna-response"])
def test_sionnas_layouts_with_their_uplinks(drop, save, out, suggestions, assert_holds, preset, batch, gnb_receives):
    users, ends = drop(snapshots=3), (2, 3, 2) if batch else (6, 2)
    truth, links, variables = users.responses(), [], {}
    mid_band = np.exp(-2j * np.pi * users.delays_s * 30e3 * 120)[:, None, None, None]
    for name, gains, response in zip(("dl", "ul"), users.gains, truth, strict=True):
        # [user, rx, port, path, time] or [user, rx, port, time, subcarrier]
        values = (
            (gains * mid_band).transpose(0, 2, 3, 4, 1) if preset == "sionna" else response.transpose(0, 2, 3, 1, 4)
        )
        values, tau = np.moveaxis(values.reshape(*ends, *values.shape[1:]), -5, -4), users.delays_s.reshape(*ends, -1)
        if name == "ul" and gnb_receives:
            values, tau = np.moveaxis(values, (-4, -3), (-6, -5)), tau.swapaxes(-2, -3)
        links.append((values, tau) if preset == "sionna" else values)
        variables |= {f"a_{name}": values, f"tau_{name}": tau} if preset == "sionna" else {f"h_{name}": values}
    from_arrays = import_channels(*links, out=out, preset=preset, panel="2x4x2", spacing_khz=30, subcarriers=240)
    for file in (from_arrays, next(suggestions(save("npz", **variables)))):
        assert_holds(file, truth[0])
        assert_holds(file, truth[1], "uplink")


def test_sionnas_own_model_in_both_directions(tmp_path, assert_holds):
    load_keras()
    from sionna.phy import channel, config

    config.seed = 1
    gnb, ue = (channel.tr38901.AntennaArray(*size, "dual", "cross", "omni", 2e9) for size in ((2, 4), (1, 1)))
    down, up = (
        channel.tr38901.CDL("C", 300e-9, 2e9, ue, gnb, direction)(8, 1, 1e3) for direction in ("downlink", "uplink")
    )
    responses = [channel.cir_to_ofdm_channel(channel.subcarrier_frequencies(240, 30e3), *link) for link in (down, up)]
    truth = responses[0].numpy()[:, 0, :, 0].transpose(0, 3, 1, 2, 4)
    options = {"panel": "2x4x2", "spacing_khz": 30, "subcarriers": 240}
    for file in (
        import_channels(down, up, out=tmp_path / "1.h5", **options),
        import_channels(*responses, out=tmp_path / "2.h5", preset="sionna-response", **options),
    ):
        assert_holds(file, truth)
        assert_holds(file, responses[1].numpy()[:, 0, :, 0].transpose(0, 3, 2, 1, 4), "uplink")

    taps = channel.cir_to_time_channel(240 * 30e3, *down, l_min=-6, l_max=50)
    options |= {"axes": "user,_,rx,_,port,time,delay", "out": tmp_path / "3.h5"}
    with pytest.raises(CsiloopError, match="give --centered"):
        import_channels(taps, **options)
    read = import_channels(taps, centered=True, **options)[:].response() * np.exp(2j * np.pi * 6 * np.arange(240) / 240)
    assert abs(np.vdot(read, truth)) > 0.97 * np.linalg.norm(read) * np.linalg.norm(truth)


def test_a_sionna_uplink_with_as_many_antennas_at_both_ends_is_ambiguous(gaussian, out):
    down, up = gaussian(2, 3, 1, 4, 1, 4, 1, 24)
    with pytest.raises(CsiloopError, match="ambiguous; give --uplink-axes"):
        import_channels(down, up, out=out, preset="sionna-response", panel="2x2", spacing_khz=30)


def test_quadrigas_ports(drop, save, cells, tmp_path, assert_holds):
    users, ports = drop(), np.arange(16).reshape(2, 4, 2).transpose(1, 2, 0).ravel()
    down, options = users.responses()[0], {"panel": "2x4x2", "spacing_khz": 30, "subcarriers": 240}
    path = save("mat73", H=cells(down[:, 0][:, :, ports]))
    assert_holds(import_file(path, out=tmp_path / "1.h5", preset="quadriga", **options), down)
    path = save("mat5", coeff=cells(users.gains[0][:, 0][:, :, ports]), delay=cells(users.delays_s))
    assert_holds(import_file(path, out=tmp_path / "2.h5", preset="quadriga-paths", **options), down)
    from_list = import_channels(list(down[:, 0][:, :, ports]), out=tmp_path / "3.h5", preset="quadriga", **options)
    assert_holds(from_list, down)
