import subprocess
import sys

import pandas as pd
import pytest

from csiloop.components import CODECS, UPSAMPLERS
from csiloop.sim.cli import main

QUICK_COMMANDS = """
import sys
from csiloop.sim.cli import main

for arguments in (["--help"], ["list"], ["show", "rate-distortion"], ["run", "quickstart", "--set", "link.snr=3"]):
    try:
        main(arguments)
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)
print([name for name in ("tensorflow", "keras", "pandas", "matplotlib") if name in sys.modules], file=sys.stderr)
"""


def csiloop(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    return stop.value.code


def test_help_list_show_and_mistakes_load_nothing_heavy():
    done = subprocess.run([sys.executable, "-c", QUICK_COMMANDS], capture_output=True, text=True, check=True)
    *successes, mistake, loaded = done.stderr.splitlines()
    assert (successes, loaded) == (["0"] * 3, "[]")
    assert mistake == "csiloop: unknown key 'link.snr'; did you mean 'link.snr_db'?"
    assert all(name in done.stdout for name in ("quickstart", *CODECS, *UPSAMPLERS))


def test_quickstart_shows_what_memory_buys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert csiloop("run", "quickstart", "--set", "channel.users=8", "--set", "channel.speed_kmh=3") == 0
    mbps = pd.read_csv("results/quickstart/results.csv").query("group == 'all'").set_index("chain").value
    assert mbps["entropy-track"] > max(1.2 * mbps["Release 18"], 0.8 * mbps["unquantised"])
    assert (tmp_path / "results/quickstart/quickstart.pdf").exists()


def test_aliasing_shows_what_the_uplink_wins_back(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert csiloop("run", "aliasing", "--set", "channel.users=32") == 0
    table = pd.read_csv("results/aliasing/results.csv").query("group == 'all'")
    nmse = table.query("metric == 'nmse_db'").set_index("chain").value
    assert nmse["UL Wiener"] < min(nmse["LMMSE"], nmse["SBL"], nmse["UL Masking"]) - 3 < nmse["Linear"] - 3
    assert nmse.idxmin() == "Wiener-Net"
    assert f"{nmse['UL Wiener']:.4g}" in capsys.readouterr().out
    assert (tmp_path / "results/aliasing/beam-delay.pdf").exists()


def test_a_missing_file_or_folder_is_one_line(tmp_path):
    assert "no scenario file" in csiloop("run", str(tmp_path / "absent.toml"))
    assert "not a folder of csiloop results" in csiloop("plot", str(tmp_path))
    assert "KEY=VALUE" in csiloop("run", "quickstart", "--set", "users")
