"""Deals the parts of a study's blocks out to workers."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .blocks import Block
from .plan import Measured, Plan, joined


class Part(NamedTuple):
    """One chain's jobs, as a `block` of their own, out of the block with this `place` in the queue."""

    place: int
    block: Block


class PartQueue:
    """Chains on the same users share channels and soundings, so a worker keeps to one block while it can.

    When no block is left untouched, it takes the later half of the longest backlog of another. Workers are numbered,
    and each calls from a thread of its own. Worker 0 never fails.
    """

    def __init__(self, plan: Plan, blocks: Sequence[Block], on_jobs: Callable[[int], None]) -> None:
        self._plan, self._blocks, self._on_jobs = plan, blocks, on_jobs
        self._untouched = deque(range(len(blocks)))
        self._backlogs: defaultdict[int, deque[Part]] = defaultdict(deque)
        self._in_work: dict[int, Part] = {}
        self._finished: defaultdict[int, dict[Block, Measured]] = defaultdict(dict)
        self._taken_jobs: Counter[int] = Counter()
        self._changed = threading.Condition()
        self.waiting_jobs = sum(len(block.jobs) for block in blocks)

    def take(self, worker: int, until: int | None = None) -> Part | None:
        """A worker's next part, or None if none waits. With `until`, it is None only once that block is whole."""
        with self._changed:
            while until is None or not self._is_whole(until):
                if backlog := self._backlog(worker):
                    self._in_work[worker] = part = backlog.popleft()
                    self._taken_jobs[worker] += len(part.block.jobs)
                    self.waiting_jobs -= len(part.block.jobs)
                    return part
                if until is None:
                    break
                self._changed.wait()
        return None

    def finish(self, part: Part, measured: Measured, worker: int = 0) -> None:
        with self._changed:
            del self._in_work[worker]
            self._finished[part.place][part.block] = measured
            self._changed.notify_all()
        self._on_jobs(len(part.block.jobs))

    def hand_back(self, worker: int) -> None:
        """Gives worker 0 all that a failed worker had taken on."""
        with self._changed:
            if part := self._in_work.pop(worker, None):
                self._backlogs[0].extendleft(reversed([part, *self._backlogs.pop(worker)]))
                self.waiting_jobs += len(part.block.jobs)
                self._changed.notify_all()

    def samples(self, place: int) -> Measured:
        """Those of a whole block, which the queue then forgets."""
        with self._changed:
            return joined(self._finished.pop(place).values())

    def waiting_over_taken(self, worker: int) -> float:
        """How many times as many jobs wait as this worker has taken."""
        return self.waiting_jobs / max(1, self._taken_jobs[worker])

    def _is_whole(self, place: int) -> bool:
        return sum(len(block.jobs) for block in self._finished[place]) == len(self._blocks[place].jobs)

    def _backlog(self, worker: int) -> deque[Part]:
        if backlog := self._backlogs[worker]:
            return backlog
        longest = max(self._backlogs.values(), key=len)
        # A job that stops after enough errors may not need the next block at all.
        may_stop = any(self._plan.jobs[number].score.stop for part in longest for number in part.block.jobs)
        if self._untouched and not may_stop:
            place = self._untouched.popleft()
            backlog.extend(Part(place, block) for block in self._plan.by_chain(self._blocks[place]))
        else:
            backlog.extendleft([longest.pop() for _ in range((len(longest) + 1) // 2)])
        return backlog
