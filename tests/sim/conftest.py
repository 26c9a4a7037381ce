import pytest

from csiloop.sim import load_scenario

SMALL = {
    "channel": {"model": "random-paths", "users": 12},
    "carrier": {"resource_blocks": 12},
    "gnb": {"rows": 1, "columns": 4, "polarizations": 2},
    "csi_rs": {"mode": "ideal"},
    "chain": [{"upsampler": "linear"}],
}


@pytest.fixture
def small():
    """Makes a scenario that runs in milliseconds, from whole keys and then dotted overrides."""
    return lambda overrides=None, **keys: load_scenario(SMALL | keys, overrides)


@pytest.fixture
def pick():
    """The one row of a results table with these values, of all users unless a group is given."""

    def row(table, metric, **columns):
        for column, value in ({"metric": metric, "group": "all"} | columns).items():
            table = table[table[column] == value]
        assert len(table) == 1
        return table.iloc[0]

    return row
