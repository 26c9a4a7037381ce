"""Working through a batch a few samples at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterator

import numpy as np

# Array entries in one chunk: enough to hide Python's overhead, and few enough to stay in the processor's cache.
CHUNK_ENTRIES = 2**18

# glibc keeps freed memory only up to twice the largest block that it has seen freed, and heeds none above 32 MiB. This
# block lets each chunk reuse the last one's pages, which saves up to a fifth of an upsampler's time.
np.empty(31 * 2**20, np.uint8)


def chunk_slices(count: int, size: int, start: int = 0) -> Iterator[slice]:
    """Slices of at most `size` that cover `start` to `count`. A size below 1 counts as 1."""
    size = max(1, size)
    return (slice(first, min(first + size, count)) for first in range(start, count, size))


def in_chunks(function: Callable[..., np.ndarray], size: int, *batches: np.ndarray | None) -> np.ndarray:
    """`function(*batches)`, computed on `size` samples at a time. A batch that is None is passed as it is.

    The first batch is an array with at least one sample, and the result has one row for each of its samples.
    """
    assert batches[0] is not None
    count, whole = len(batches[0]), np.empty(0)
    for chunk in chunk_slices(count, size):
        part = function(*(None if batch is None else batch[chunk] for batch in batches))
        if len(part) == count:
            return part
        if chunk.start == 0:
            whole = np.empty((count, *part.shape[1:]), part.dtype)
        whole[chunk] = part
    return whole
