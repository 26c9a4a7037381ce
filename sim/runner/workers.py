"""Shares a study's work between this process and helper processes on the same machine.

This process starts at once, and helpers join when they have loaded. So a small study never waits for them. Whatever a
helper cannot do, this process does, and that is where any error is raised.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Self

import cloudpickle
import loky
import psutil
from threadpoolctl import threadpool_limits

from csiloop.components import CsiloopError

from ..core.runtime import load_keras
from .blocks import Block, block_bytes
from .identity import probe_of
from .part_queue import PartQueue
from .plan import Measured, Plan

_log = logging.getLogger("csiloop")

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_ONE_THREAD = dict.fromkeys((*_THREAD_LIMITS, "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
# Left alone, loky takes a block's arrays for a leak, and replaces the process.
_HELPER_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
# A process with TensorFlow loaded, and the most that a study takes for each core unless it is asked to.
_PROCESS_BYTES, _BYTES_PER_CORE = 1e9, 2e9
# About how long a helper takes to load. One is started for every such stretch of work that is waiting.
_START_S = 5
# A helper is stopped at this share of the study's memory, since the processes grow on between two looks at them.
_FULL_SHARE, _LOOK_EVERY_S = 0.9, 0.1
# The names of the threads that feed a helper, ours and loky's, and the longest wait for one to end.
_FEEDER, _LOKY_FEEDER, _THREAD_END_S = "csiloop-feeder", "QueueFeederThread", 1


def usable_cores() -> int:
    """The cores that affinity, a container's quota and the usual variables for threads allow."""
    limits = (os.environ.get(name, "").partition(",")[0] for name in _THREAD_LIMITS)
    return min(filter(None, [loky.cpu_count(), *(int(limit) for limit in limits if limit.isdecimal())]))


def one_blas_thread() -> Any:
    """Holds BLAS to one thread until the context ends. With more, its rounding would depend on their number."""
    import scipy.linalg  # noqa: F401  (SciPy and Numba have a BLAS of their own, and only a loaded one is limited)

    return threadpool_limits(1)


class LocalWorkers:
    """`count` processes with this one. Left out, as many as the cores, the memory and the work make worthwhile."""

    def __init__(self, count: int | None) -> None:
        self._is_chosen, self._count = count is not None, count or usable_cores()
        self._helpers: dict[int, Any] = {}
        self._processes: dict[int, psutil.Process] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._earlier_threads = set(threading.enumerate())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            while self._helpers:
                self._helpers.popitem()[1].shutdown(kill_workers=True)
        # These threads free the helpers' semaphores. If Python exits while they do, loky warns of a leak.
        for thread in set(threading.enumerate()) - self._earlier_threads:
            if thread.name in (_FEEDER, _LOKY_FEEDER) and thread.is_alive():
                thread.join(_THREAD_END_S)

    def load_early(self) -> None:
        """Lets the first helper load TensorFlow while this process does."""
        if self._count > 1 and "keras" not in sys.modules:
            self._helper(1)

    def measure(
        self, plan: Plan, blocks: Sequence[Block], done: Collection[int], on_jobs: Callable[[int], None]
    ) -> Iterator[Measured]:
        """Each block's samples, in order. `on_jobs` is told whenever some jobs are measured."""
        queue, count = PartQueue(plan, blocks, on_jobs), self._count_for(plan)
        if count == 1:
            self.close()
        else:
            self._start_feeding(plan, queue, done, count)
        for index in range(len(blocks)):
            while (part := queue.take(0, until=index)) is not None:
                queue.finish(part, plan.measure(part.block, done))
            yield queue.samples(index)

    def _count_for(self, plan: Plan) -> int:
        if self._is_chosen or self._count == 1:
            return self._count
        largest = {number: len(block.users) for block in reversed(plan.blocks) for number in block.jobs}
        jobs = ((plan.jobs[number], users) for number, users in largest.items())
        each = _PROCESS_BYTES + max(block_bytes(job.setup, job.score, users) for job, users in jobs)
        return max(1, min(self._count, int(self._most_bytes() // each)))

    def _most_bytes(self) -> float:
        return min(self._count * _BYTES_PER_CORE, psutil.virtual_memory().available + _PROCESS_BYTES)

    def _start_feeding(self, plan: Plan, queue: PartQueue, done: Collection[int], count: int) -> None:
        packed: bytes | Exception
        try:
            packed = cloudpickle.dumps(plan)
        except Exception as error:
            packed = error
        probe, start_s, told = probe_of(plan), time.process_time(), threading.Lock()
        # What a script held before the study is not the study's.
        most_bytes, earlier_bytes = self._most_bytes(), psutil.Process().memory_info().rss - _PROCESS_BYTES

        def result_in_memory(number: int, future: Future) -> Measured:
            """A block's size is only an estimate, so the last helper is stopped if the processes outgrow it."""
            while not self._is_chosen and wait([future], _LOOK_EVERY_S).not_done:
                if self._is_last(number) and self._held_bytes() - earlier_bytes > _FULL_SHARE * most_bytes:
                    raise MemoryError(f"together they would take over {most_bytes / 1e9:.0f} GB; --workers allows more")
            return future.result()

        def is_wanted(number: int) -> bool:
            if queue.waiting_jobs < number:
                return False
            # The first seconds go to drawing users and loading kernels, and say little about the rest.
            spent_s = time.process_time() - start_s
            is_long = spent_s > _START_S / 2 and spent_s * queue.waiting_over_taken(0) > number * _START_S
            return is_long or self._is_chosen or number in self._helpers

        def feed(number: int) -> None:
            while not is_wanted(number):
                if self._closed.wait(0.2):
                    return
            if number + 1 < count:
                threading.Thread(target=feed, args=[number + 1], name=_FEEDER, daemon=True).start()
            try:
                if isinstance(packed, Exception):
                    raise packed
                helper = self._helper(number)
                # A script may have changed a module of its own, which the helper imports afresh.
                if helper.submit(_prepare, packed, sys.path).result() != probe:
                    raise RuntimeError("one of your methods computes something else there")
                self._processes[number] = psutil.Process(helper.submit(os.getpid).result())
                while (part := queue.take(number)) is not None:
                    queue.finish(part, result_in_memory(number, helper.submit(_measure, part.block, set(done))), number)
                self._end_helper(number)
            except Exception as error:
                queue.hand_back(number)
                self._end_helper(number)
                if not (self._closed.is_set() or isinstance(error, CsiloopError)) and told.acquire(blocking=False):
                    reason = str(error).partition("\n")[0] or type(error).__name__
                    _log.warning(f"Going on with fewer processes, since one could not help: {reason}")

        threading.Thread(target=feed, args=[1], name=_FEEDER, daemon=True).start()

    def _helper(self, number: int) -> Any:
        with self._lock:
            if self._closed.is_set():
                raise RuntimeError("the study has ended")
            if number not in self._helpers:
                self._helpers[number] = loky.ProcessPoolExecutor(1, env=_HELPER_ENVIRONMENT)
                self._helpers[number].submit(_load, os.getpid())
            return self._helpers[number]

    def _end_helper(self, number: int) -> None:
        with self._lock:
            if number in self._helpers:
                self._helpers.pop(number).shutdown(kill_workers=True)
            self._processes.pop(number, None)

    def _is_last(self, number: int) -> bool:
        return number == max(self._processes.copy())

    def _held_bytes(self) -> int:
        held = 0
        for process in (psutil.Process(), *self._processes.copy().values()):
            with suppress(psutil.NoSuchProcess):
                held += process.memory_info().rss
        return held


# What follows runs in a helper.
_plan: Plan


def _load(parent_id: int) -> None:
    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    # Ctrl-C reaches every process of the terminal, and the study's own process answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    one_blas_thread()
    load_keras()


def _prepare(packed: bytes, search_paths: list[str]) -> list[float]:
    global _plan
    sys.path[:] = search_paths
    _plan = pickle.loads(packed)
    return probe_of(_plan)


def _measure(part: Block, done: set[int]) -> Measured:
    return _plan.measure(part, done)
