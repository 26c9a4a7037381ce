"""Cuts a deployment's users into blocks that fit in memory."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from csiloop.components import CsiloopError

from ..channels.source import USUAL_PATHS
from ..core.memory import require_memory
from ..loop.cache import KEPT_BYTES
from ..loop.run import CacheOwners, cache_owners
from ..scores.base import Score
from ..scores.setup import Setup

MOST_BLOCKS = 1_000_000
_BLOCK_BYTES = 500e6
# Complex copies of one user's band: shared by the chains for each report, and in use at any one time.
_COPIES_PER_REPORT, _WORKING_COPIES = 1.5, 10
# About as many series of `KEPT_BYTES` as a block can hold at once.
_KEPT_SERIES = 5
# A study is cut into this many parts at least, unless its blocks would then have fewer users than this.
_FEWEST_PARTS, _FEWEST_USERS = 4, 32


@dataclass(eq=False)
class Job:
    """One score of one setup. It serves every sweep point that would give the same samples; `label` names the first."""

    setup: Setup
    score: Score
    label: str
    metrics: set[str] = field(default_factory=set)

    @cached_property
    def owners(self) -> CacheOwners:
        return cache_owners(self.setup)


class Block(NamedTuple):
    """Some users of one deployment, with the numbers of the jobs that need them."""

    users: range
    jobs: tuple[int, ...]


def cut_blocks(jobs: dict[int, Job], users: range, block_users: int | None, room: int = MOST_BLOCKS) -> list[Block]:
    """At most `room` blocks of about equal size, each of whole groups, for the numbered `jobs` of one deployment."""
    scores = [job.score for job in jobs.values()]
    group = math.lcm(*(score.group for score in scores))
    fitting = min(min(users_that_fit(job.setup, job.score), job.score.max_block_users) for job in jobs.values())
    # Workers share out the chains of a block. Few chains need more blocks, whatever the workers, so that results agree.
    wanted_blocks = math.ceil(_FEWEST_PARTS / len({job.owners.chain for job in jobs.values()}))
    most_users = block_users or min(fitting, max(_FEWEST_USERS, math.ceil(len(users) / wanted_blocks)))
    groups = math.ceil(len(users) / group)
    blocks = math.ceil(groups / max(1, most_users // group))
    size = group * math.ceil(groups / blocks)
    for job in jobs.values():
        require_room(job.setup, job.score, size)
    later = tuple(number for number, job in jobs.items() if not job.score.first_block_only)
    starts = range(0, len(users) if later else 1, size)
    if len(starts) > room:
        raise CsiloopError(
            f"the study needs over {MOST_BLOCKS:,} blocks of {size} users; use fewer users or a smaller sweep"
        )
    return [Block(users[start : start + size], later if start else tuple(jobs)) for start in starts]


def users_that_fit(setup: Setup, score: Score) -> int:
    """How many users a block of the usual size holds."""
    return int(_BLOCK_BYTES // sum(_bytes_per_user(setup, score)))


def require_room(setup: Setup, score: Score, users: int) -> None:
    """Refuses a block of so many users if it cannot fit in memory."""
    fewer = "slots, ports, subcarriers or block_users"
    require_memory(f"a block of {users} users", block_bytes(setup, score, users), fewer)


def block_bytes(setup: Setup, score: Score, users: int) -> float:
    """About the most memory that a block of so many users takes."""
    needed, shared = _bytes_per_user(setup, score)
    return users * needed + min(users * shared, _KEPT_SERIES * KEPT_BYTES)


def _bytes_per_user(setup: Setup, score: Score) -> tuple[float, float]:
    """What must be in memory, and what is kept for the next chain if there is room."""
    # Both links' snapshots are stored as paths, twice over in NR mode. A file may store whole responses instead.
    width, entry = setup.carrier.width, 8 * setup.ue.antennas * setup.gnb.panel.ports
    stored = 2 * setup.channel.slots * (width if setup.channel.file else 2 * USUAL_PATHS)
    return entry * (_WORKING_COPIES * width + stored), entry * _COPIES_PER_REPORT * score.stored_bands * width
