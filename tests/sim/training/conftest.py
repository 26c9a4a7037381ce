from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def tiny_models_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.fixture
def small_system():
    """Two ports, with a pilot on each of 12 subcarriers at 0 dB."""
    return {
        "channel": {"model": "cdl-a", "delay_spread_ns": 30, "users": 64},
        "carrier": {"resource_blocks": 1},
        "gnb": {"rows": 1, "columns": 2, "polarizations": 1},
        "csi_rs": {"mode": "ideal", "step": 1, "snr_db": 0},
    }


@pytest.fixture
def recipe(small_system):
    pace = {"steps": 60, "warmup_steps": 5, "learning_rate": 0.05, "validations": 3, "batch": 32}
    return {"method": "tiny_models:Gain"} | pace | small_system
