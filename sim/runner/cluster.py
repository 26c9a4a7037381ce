"""Measures blocks on Dask workers."""

import functools
import itertools
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cloudpickle

from csiloop.components import CsiloopError
from csiloop.components.core.chunks import chunk_slices

from ..core.runtime import load_keras
from .blocks import Block
from .plan import Measured, Plan, joined
from .workers import one_blas_thread

_CONNECT_S = 10
# A worker's thread keeps the plan between tasks, with the layers that it has made and the block that it has open.
_kept = threading.local()


@contextmanager
def dask_client(scheduler: str) -> Iterator[Any]:
    """A client of the scheduler at that address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise CsiloopError("--scheduler needs Dask: pip install 'csiloop[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CsiloopError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        yield client


def measure_on(
    client: Any, plan: Plan, blocks: Sequence[Block], done: set[int], on_jobs: Callable[[int], None]
) -> Iterator[Measured]:
    """Each block's samples, in order. Only a few are in flight, so that jobs which become `done` stop early.

    A task holds all that it needs, so the scheduler can give it to another worker when one dies.
    """
    from distributed import KilledWorker

    packed, waiting = cloudpickle.dumps(plan), iter(blocks)
    in_flight: deque[list[Any]] = deque()
    for awaited in blocks:
        room = 2 * max(1, sum(client.nthreads().values()))
        for block in itertools.islice(waiting, max(0, room - len(in_flight))):
            # With fewer blocks than workers, a block's chains are shared out.
            parts = plan.by_chain(block)
            shares = [parts[some] for some in chunk_slices(len(parts), len(parts) * len(blocks) // room)]
            submit = functools.partial(client.submit, _measure, packed, plan.search_paths, set(done), pure=False)
            in_flight.append([submit(share) for share in shares])
        try:
            measured = joined(task.result() for task in in_flight.popleft())
        except KilledWorker as error:
            raise CsiloopError(
                "workers keep dying on one block; give them more memory, or lower block_users"
            ) from error
        on_jobs(len(awaited.jobs))
        yield measured


def _measure(packed: bytes, search_paths: list[str], done: set[int], parts: list[Block]) -> Measured:
    sys.path += [folder for folder in search_paths if folder not in sys.path]
    if getattr(_kept, "packed", None) != packed:
        load_keras()
        one_blas_thread()
        _kept.plan, _kept.packed = pickle.loads(packed), packed
    return joined(_kept.plan.measure(part, done) for part in parts)
