"""Keeping the network of `wiener-net` from moving a path to an alias at which the uplink shows little.

The pilots cannot tell a delay from its aliases. The network splits the power between them by how well each one's beams
fit, and is misled now and then, when a path has faded differently on the two links.
"""

from ...core.arrays import Array, cast, constant, namespace
from ...core.grid import PilotGrid

# Delays within this many taps count as one path.
_REACH_TAPS = 0.7
# A delay's share of the power in all its aliases is at most this many times its share on the uplink.
_MOST_GAIN = 2.5
# An excess of more than this many times is moved, and not merely removed.
_GROSS = 8
# A delay may always hold this share of all power, since the uplink places weaker paths poorly.
_WEAK = 1e-5
# If the two priors agree less than this, even with aliases counted alike, the uplink is not this user's.
_LEAST_AGREEMENT = 0.66


def limit_aliases(prior: Array, uplink_prior: Array, turns: Array, grid: PilotGrid) -> Array:
    """The network's `prior`, lowered at the delays that it favours too much. Priors are [batch, beam, delay]."""
    xp, ours, theirs = namespace(prior), constant(prior), constant(uplink_prior)
    spans = (turns[:, :, None] - turns[:, None]) * grid.pilot_step
    whole_spans = xp.round(spans)
    span_taps = grid.subcarriers / grid.pilot_step
    # Times these [batch, delay, delay], a prior gives the power near each delay: with its aliases, and without.
    aliases = xp.maximum(1 - xp.abs(spans - whole_spans) * (span_taps / _REACH_TAPS), 0)
    neighbours = aliases * cast(whole_spans == 0, "float32")

    def powers(x: Array) -> tuple[Array, Array, Array]:
        """Each beam's power near a delay and its aliases, all beams' near the delay alone, and the sum of that."""
        near = xp.matmul(xp.sum(x, axis=1, keepdims=True), neighbours)
        return xp.matmul(x, aliases), near, xp.sum(near, axis=-1, keepdims=True)

    (folded, near, total), (their_folded, their_near, their_total) = powers(ours), powers(theirs)
    their_share = their_near / xp.sum(their_folded, axis=1, keepdims=True)
    allowed = _MOST_GAIN * their_share * xp.sum(folded, axis=1, keepdims=True) + _WEAK * total
    kept = xp.minimum(allowed / near, 1)
    # A gross excess is a whole path in the wrong place. It stays in its beam, and goes where the uplink has power.
    misplaced = prior * xp.maximum(1 - _GROSS * kept, 0)
    places = xp.sum(theirs, axis=1, keepdims=True) / xp.sum(their_folded, axis=1, keepdims=True)
    limited = prior * kept + places * xp.matmul(misplaced, aliases)
    overlap = their_share * xp.sqrt(folded / total) * xp.sqrt(their_folded / their_total)
    return xp.where(xp.sum(overlap, axis=(1, 2), keepdims=True) > _LEAST_AGREEMENT, limited, prior)
