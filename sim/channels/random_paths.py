"""A deliberately wide channel model, so that trained networks do not overfit to one channel generator.

Users range from a few specular paths with a time of flight, as ray tracers give, to clusters that are spread in both
angle and delay, as QuaDRiGa and COST 2100 give. It follows no standard: use it to train, not to publish.
"""

import numpy as np

from .rays import Rays, headings_and_keys

_PATHS, _RAYS = 40, 8


def draw_random_paths(users: int, rng: np.random.Generator) -> Rays:
    """Rays for which each user draws its own number of clusters, delay spread and angle spreads."""
    user, shape = np.arange(users)[:, None], (users, _PATHS, _RAYS)

    def log_uniform(low: float, high: float) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), (users, 1)))

    def chance(probability: float) -> np.ndarray:
        return rng.random((users, 1)) < probability

    cluster_count = log_uniform(2, 30).astype(int)
    clusters = np.arange(_PATHS) % cluster_count
    used = (np.arange(_PATHS) < cluster_count) | chance(0.5)
    spread_s, decay = (
        np.where(chance(0.6), log_uniform(200e-9, 2e-6), log_uniform(10e-9, 300e-9)),
        rng.uniform(0.3, 0.8, (users, 1)),
    )
    arrival = rng.exponential(2.3, (users, _PATHS)) * (np.arange(_PATHS) > 0)
    shadow_db = rng.uniform(2, 8, (users, 1)) * rng.standard_normal((users, _PATHS))
    powers = (np.exp(-decay * arrival) * 10 ** (shadow_db / 10))[user, clusters] * used
    echo = rng.exponential(1, (users, _PATHS)) * (np.arange(_PATHS) >= cluster_count)
    powers *= np.exp(-echo)
    delays_s = spread_s * arrival[user, clusters] + log_uniform(3e-9, 200e-9) * echo
    delays_s = np.minimum(delays_s, 25e-6) + chance(0.25) * log_uniform(30e-9, 2e-6)

    direct = chance(0.3) & (np.arange(_PATHS) == 0)
    powers = np.where(direct, log_uniform(0.3, 100) * powers.sum(axis=1, keepdims=True), powers)
    specular = (chance(0.4) | direct)[..., None]
    shares = np.where(specular, np.arange(_RAYS) == 0, 1 / _RAYS)

    def angles(low_deg: float, high_deg: float, widest_deg: float) -> np.ndarray:
        spread = log_uniform(widest_deg / 20, widest_deg)
        within = spread * log_uniform(0.03, 0.4)
        centres = (
            rng.uniform(low_deg, high_deg, (users, 1)) + spread * rng.laplace(0, 0.7, (users, _PATHS))[user, clusters]
        )
        centres += within * rng.standard_normal((users, _PATHS))
        return np.radians(centres[..., None] + within[..., None] * rng.standard_normal(shape)).astype(np.float32)

    return Rays(
        powers=(shares * (powers / powers.sum(axis=1, keepdims=True))[..., None]).astype(np.float32),
        aod=angles(-60, 60, 70),
        zod=angles(85, 120, 20),
        aoa=angles(-180, 180, 200),
        zoa=angles(70, 95, 40),
        xpr=(log_uniform(3, 100)[..., None] * 10 ** (0.3 * rng.standard_normal(shape))).astype(np.float32),
        delays_s=delays_s * used,
        clusters=clusters,
        direct=direct,
        gnb_orientation=np.outer(rng.uniform(0, 0.2, users), [0, 1, 0]),
        ue_orientation=rng.uniform(-np.pi / 2, np.pi / 2, (users, 3)) * chance(0.5),
        distance_m=rng.uniform(20, 500, users),
        **headings_and_keys(rng, users),
    )
