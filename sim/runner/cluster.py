"""Measures blocks on Dask workers."""

import functools
import logging
import pickle
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from csiloop.components import CsiloopError

from ..core.runtime import load_keras
from .blocks import Block
from .plan import Measured, Plan, joined

_CONNECT_S = 10
# Left alone, every Dask process wakes 150 times a second to watch itself.
_NO_SELF_SAMPLING = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


@contextmanager
def dask_client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """A client of the scheduler at that address, or of `workers` new processes that listen on loopback only."""
    try:
        import dask
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise CsiloopError("--workers and --scheduler need Dask: pip install 'csiloop[cluster]'") from error
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_NO_SELF_SAMPLING))
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            raise CsiloopError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        yield client


def measure_on(client: Any, plan: Plan, blocks: Iterable[Block], done: set[int]) -> Iterator[Measured]:
    """Each block's samples, in order. Only a few are in flight, so that jobs which become `done` stop early.

    A task holds all that it needs, so the scheduler can give it to another worker when one dies.
    """
    import cloudpickle
    from distributed import KilledWorker

    packed, waiting = cloudpickle.dumps(plan), iter(blocks)
    in_flight: deque[Any] = deque()
    while True:
        room = 2 * max(1, sum(client.nthreads().values())) - len(in_flight)
        for _, block in zip(range(room), waiting, strict=False):
            in_flight.append(client.submit(_measure, packed, plan.search_paths, block, set(done), pure=False))
        if not in_flight:
            return
        try:
            yield in_flight.popleft().result()
        except KilledWorker as error:
            raise CsiloopError(
                "workers keep dying on one block; give them more memory, or lower block_users"
            ) from error


def _measure(packed: bytes, search_paths: list[str], block: Block, done: set[int]) -> Measured:
    sys.path += [folder for folder in search_paths if folder not in sys.path]
    plan = _unpack(packed)
    return joined(plan.measure(part, done) for part in plan.by_chain(block))


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Plan:
    """Kept between tasks, with the layers that it has made."""
    load_keras()
    return pickle.loads(packed)
