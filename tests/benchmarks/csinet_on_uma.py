"""Why plain CsiNet scores less on our UMa than in the PCA paper's Table III: the figures of docs/studies/pca-paper.md.

    python tests/benchmarks/csinet_on_uma.py [CHECKPOINT]

Each row of the table changes one more thing about the score. The linear code is the best one of CsiNet's size, and the
point where its training starts. The last lines fit that code to sites whose users stand at only a few places.
"""

import sys

import numpy as np

from csiloop.components import Example, make_codec
from csiloop.components.core.chunks import chunk_slices
from csiloop.components.metrics import gcs
from csiloop.sim import load_scenario
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.runtime import load_keras

STUDY = load_scenario("pca-vs-csinet")
PANEL, SUBCARRIERS = STUDY.gnb.panel, STUDY.carrier.width
FITTING_USERS, BLOCK = 16384, 256
PLACES = (10, 20, 50)
PAPER = (0.932, None, 0.849, 0.940, 0.969)


def open_users(users, split):
    channel = {"model": "uma", "site_distance_m": 200, "users": users}
    return open_channels(Deployment(seed=STUDY.seed, channel=channel), split)


def responses(source):
    """Blocks of channels, [user, 1, port, subcarrier]."""
    return (source[some].response()[:, 0] for some in chunk_slices(len(source), BLOCK))


def linear_code(like):
    load_keras()
    from csiloop.components.feedback.csinet import CsiNet

    codec, rng = CsiNet(PANEL, SUBCARRIERS, taps=like.taps, latents=like.latents), np.random.default_rng(0)
    examples = (Example(block, block, None, 0, 0) for block in responses(open_users(FITTING_USERS, "train")))
    codec.start_from({"features": np.vstack([codec.training_inputs(x, rng)["features"] for x in examples])})
    codec.mark_trained()
    return codec


def unquantised(codec, channel):
    if hasattr(codec, "to_latents"):
        return codec.from_latents(codec.to_latents(channel), None)
    left, values, right = np.linalg.svd(codec.window.keep(channel), full_matrices=False)
    kept = slice(codec.components)
    return codec.window.restore((left[..., kept] * values[..., None, kept]) @ right[..., kept, :])


def one_cosine(estimate, truth):
    """The paper's equation 8, read as one cosine over all ports and subcarriers."""
    return gcs(*(x.reshape(len(x), 1, -1, 1) for x in (estimate, truth)))


def scores(codec, channel):
    """The four ways to score, [user, way]."""
    quantised, exact = codec.decode(codec.encode(channel)), unquantised(codec, channel)
    pairs = ((quantised, channel), (exact, channel), (exact, codec.truncate(channel)))
    return np.stack([gcs(quantised, channel), *(one_cosine(*pair) for pair in pairs)], axis=1)


def score_at_one_site(network, users):
    """Scored as in the table's last row: the linear code for a site that has only these users' paths, at any phases."""
    gains, delays_s = users.paths("downlink")
    ramps = np.exp(-2j * np.pi * users.carrier.spacing_hz * delays_s[..., None] * np.arange(SUBCARRIERS))
    paths = np.einsum("uap,upt->upat", gains[:, 0, 0], network.window.keep(ramps.astype(np.complex64)))
    paths = paths.reshape(len(users), delays_s.shape[1], -1)
    basis = np.linalg.svd(np.concatenate(paths), full_matrices=False)[2][: network.latents // 2]
    taps = paths.sum(axis=1)
    return one_cosine(taps @ basis.conj().T @ basis, taps)


def main(checkpoint="csinet-plain"):
    load_keras()
    network = make_codec("csinet", PANEL, SUBCARRIERS, checkpoint=checkpoint)
    pca = (make_codec("pca-ad", PANEL, SUBCARRIERS, components=n, taps=network.taps) for n in (1, 2, 3))
    codecs, users = [network, linear_code(network), *pca], open_users(STUDY.channel.users, "test")

    blocks = [[scores(codec, block) for codec in codecs] for block in responses(users)]
    ways = ("as in Table III here", "one cosine for the whole matrix", "and no quantiser", "and against the kept taps")
    rows = dict(zip(ways, np.concatenate(blocks, axis=1).mean(axis=1).T, strict=True)) | {"the paper": PAPER}
    print("| | CsiNet | Linear code | PCA, 1 component | PCA, 2 | PCA, 3 |\n|---|---|---|---|---|---|")
    for name, values in rows.items():
        print("|", " | ".join([name, *(f"{value:.3f}" if value else "" for value in values)]), "|")
    for places in PLACES:
        cosines = [score_at_one_site(network, users[site]) for site in chunk_slices(len(users), places)]
        print(f"The linear code for a site of {places} places: {np.concatenate(cosines).mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
