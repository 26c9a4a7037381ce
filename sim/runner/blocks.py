"""Cuts a deployment's users into blocks that fit in memory."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from csiloop.components import CsiloopError

from ..channels.source import USUAL_PATHS
from ..core.memory import require_memory
from ..scores.base import Score
from ..scores.setup import Setup

MOST_BLOCKS = 1_000_000
_BLOCK_BYTES = 400e6
# Complex copies of one user's band: kept for each report, and in use at any one time.
_COPIES_PER_REPORT, _WORKING_COPIES = 4, 10


@dataclass(eq=False)
class Job:
    """One score of one setup. It serves every sweep point that would give the same samples; `label` names the first."""

    setup: Setup
    score: Score
    label: str
    metrics: set[str] = field(default_factory=set)


class Block(NamedTuple):
    """Some users of one deployment, with the numbers of the jobs that need them."""

    users: range
    jobs: tuple[int, ...]


def cut_blocks(jobs: dict[int, Job], users: range, block_users: int | None, room: int = MOST_BLOCKS) -> list[Block]:
    """At most `room` blocks of about equal size, each of whole groups, for the numbered `jobs` of one deployment."""
    scores = [job.score for job in jobs.values()]
    group = math.lcm(*(score.group for score in scores))
    user_bytes = max(_bytes_per_user(job.setup, job.score) for job in jobs.values())
    most_users = block_users or min(int(_BLOCK_BYTES // user_bytes), *(score.max_block_users for score in scores))
    groups = math.ceil(len(users) / group)
    blocks = math.ceil(groups / max(1, most_users // group))
    size = group * math.ceil(groups / blocks)
    _require_room(size, user_bytes)
    later = tuple(number for number, job in jobs.items() if not job.score.first_block_only)
    starts = range(0, len(users) if later else 1, size)
    if len(starts) > room:
        raise CsiloopError(
            f"the study needs over {MOST_BLOCKS:,} blocks of {size} users; use fewer users or a smaller sweep"
        )
    return [Block(users[start : start + size], later if start else tuple(jobs)) for start in starts]


def require_room_for_a_group(setup: Setup, score: Score) -> None:
    """Refuses a setup whose smallest block cannot fit in memory."""
    _require_room(score.group, _bytes_per_user(setup, score))


def _require_room(users: int, user_bytes: int) -> None:
    require_memory(f"a block of {users} users", users * user_bytes, "slots, ports, subcarriers or block_users")


def _bytes_per_user(setup: Setup, score: Score) -> int:
    bands = _COPIES_PER_REPORT * score.stored_bands + _WORKING_COPIES
    # Both links' snapshots are stored as paths, twice over in NR mode. A file may store whole responses instead.
    stored = 2 * setup.channel.slots * (setup.carrier.width if setup.channel.file else 2 * USUAL_PATHS)
    return 8 * setup.ue.antennas * setup.gnb.panel.ports * (setup.carrier.width * bands + stored)
