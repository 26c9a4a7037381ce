"""A Keras autoencoder, trained for a study and compared with the standard's codebooks, as far as its BLER.

python own_keras_model.py [FOLDER]
"""

import sys
from pathlib import Path

from keras import Sequential
from keras.layers import Dense, Flatten

from csiloop.components import KerasCodec, Panel, PrecoderCodec
from csiloop.sim import load_scenario, run, train


class DenseCodec(KerasCodec, PrecoderCodec):
    """Two dense layers at the UE and two at the gNB, with 3 bits for each of the `latents` between them."""

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1, latents: int = 12) -> None:
        super().__init__(panel, frequencies, rank)
        self.latents = latents
        encoder = Sequential([Flatten(), Dense(128, "relu"), Dense(latents, "tanh")])
        decoder = Sequential([Dense(128, "relu"), Dense(2 * panel.ports * frequencies)])
        self.adopt_pair(encoder, decoder, latent_bits=3)


STUDY = {
    "title": "A dense autoencoder against the standard's codebooks",
    "channel": {"model": "cdl-c", "users": 32, "slots": 9},
    "carrier": {"resource_blocks": 16},
    "gnb": {"rows": 1, "columns": 4},
    "metrics": ["sgcs", "bler"],
    "sweep": {"link.snr_db": [0, 4, 8, 12]},
    "chain": [{"codec": "type1"}, {"codec": {"name": "etype2", "combination": 4}}],
}

if __name__ == "__main__":
    out, scenario = Path(sys.argv[1] if sys.argv[1:] else "results/own-keras-model"), load_scenario(STUDY)
    pace = {"steps": 400, "batch": 64, "learning_rate": 0.005, "kept_examples": 2000, "keep_prepared": True}
    if not (checkpoint := out / "dense.npz").exists():
        train(DenseCodec, pace, scenario=scenario, out=checkpoint)
    scenario = scenario.with_chain("Dense", codec={"name": DenseCodec, "checkpoint": checkpoint})
    print(run(scenario, out=out / "study").query("group == 'all'"))
