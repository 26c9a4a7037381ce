import pytest

from csiloop.components import ChannelCodec
from csiloop.components.feedback.bits import pack_floats, unpack_floats
from csiloop.sim import generate
from csiloop.sim.loop.run import LoopRun
from csiloop.sim.scenario.expansion import expand


class Differences(ChannelCodec):
    """Sends each report less the one before, so it is right only if both ends keep their own state."""

    has_memory = True

    @property
    def num_bits(self):
        return 64 * self.panel.ports * self.frequencies

    def encode_step(self, report, state=None, noise_var=0.0):
        return pack_floats(report - (0 if state is None else state["ue"])), {"ue": report}

    def decode_step(self, bits, state=None, uplink=None):
        report = unpack_floats(bits).reshape(len(bits), 1, self.panel.ports, -1)
        report = report + (0 if state is None else state["gnb"])
        return report, {"gnb": report}


@pytest.fixture
def differences():
    return Differences


@pytest.fixture
def loop_run():
    """Makes the `LoopRun` of a scenario's one chain, on all its users."""

    def make(scenario):
        (point,), _ = expand(scenario)
        return LoopRun(point.setup, generate(scenario))

    return make
