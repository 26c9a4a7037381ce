import re
import runpy
from importlib import resources

import pandas as pd


def run_script(name, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(resources.files("csiloop.scenarios") / name), run_name="__main__")


def results(folder):
    assert (folder / "report.html").is_file()
    assert any(folder.rglob("*bler*.png"))
    return pd.read_csv(folder / "results.csv").query("group == 'all'").set_index(["chain", "metric"]).sort_index()


def test_numpy_functions_get_bits_scores_and_a_bler_curve(tmp_path, monkeypatch):
    run_script("own_numpy_functions.py", monkeypatch, tmp_path)
    table = results(tmp_path)
    assert set(table.loc["Signs"].bits) == {2 * 8 * 8}
    # One bit for each part of a Gaussian leaves at least −4.4 dB, and a steady envelope a little less.
    assert table.loc["Signs", "nmse_db"].value.between(-7, -3).all()
    curve = table.loc["Signs", "bler"].sort_values("link.snr_db").value
    assert curve.iloc[0] > curve.iloc[-1]


def test_a_keras_model_trains_and_beats_type_1(tmp_path, monkeypatch):
    run_script("own_keras_model.py", monkeypatch, tmp_path)
    table = results(tmp_path / "study")
    assert set(table.loc["Dense"].bits) == {12 * 3}
    assert table.loc["Dense", "sgcs"].value.min() > table.loc["type1", "sgcs"].value.max()


def test_components_alone_undo_aliasing(monkeypatch, capsys):
    run_script("components_alone.py", monkeypatch)
    linear_db, wiener_db = map(float, re.findall(r"NMSE (\S+) dB", capsys.readouterr().out))
    assert wiener_db < linear_db - 10
