"""The cost of one user's pass through a layer."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from .counting import count_operations

# Runs a layer on the first so many users.
Job = Callable[[int], Any]

_USERS_COUNTED = 8
_TIMINGS = 3
_SECONDS_PER_TIMING = 0.2


def parameters(layer: Any) -> int:
    """The numbers that training sets by gradient descent."""
    return sum(math.prod(weight.shape) for weight in layer.trainable_weights)


def operations_per_user(job: Job, users: int) -> float:
    """The real operations that one more user adds to a batch, so work that a batch shares is left out."""
    most = min(users, _USERS_COUNTED)
    few, more = count_operations(lambda: job(most // 2), lambda: job(most))
    if more.uncounted:
        logging.getLogger("csiloop").warning("The operation count leaves out: %s", ", ".join(sorted(more.uncounted)))
    return (more.operations - few.operations) / (most - most // 2)


def cpu_ms_per_user(job: Job, users: int) -> float:
    """The best of three timings, summed over all cores, on as large a batch as takes about 0.2 s."""

    def seconds(count: int) -> float:
        start = time.process_time()
        job(count)
        return time.process_time() - start

    job(1)
    count = 1
    while count < users and seconds(count) < _SECONDS_PER_TIMING / 2:
        count = min(users, 4 * count)
    return 1e3 * min(seconds(count) for _ in range(_TIMINGS)) / count
