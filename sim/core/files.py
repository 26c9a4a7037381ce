"""Output that is whole or absent, has one writer at a time, and can go on after a kill.

Studies, trainings and channel files are all written this way. Nothing here deletes a file that it did not make.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from csiloop.components import CsiloopError

PROGRESS_SUFFIX = ".csiloop-progress"
NO_OVERWRITING = "csiloop overwrites nothing, so delete it or choose another --out"
_LOCK = "csiloop.lock"
_JOB_FOLDER = re.compile("job-[0-9a-f]{16}")


@contextmanager
def atomic_path(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yields a new path to write to, and renames it to `path` once it is safely on disk.

    The new path is beside `path`, or in a claimed work `folder`, where a kill leaves no litter among the results.
    """
    partial = (folder or path.parent) / f"{path.name}.{secrets.token_hex(6)}.partial"
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: bytes, folder: Path | None = None) -> None:
    """Writes `content` through `atomic_path`."""
    with atomic_path(path, folder) as partial:
        partial.write_bytes(content)


@contextmanager
def claim_output(output: Path, identity: str | None = None) -> Iterator[Path]:
    """Keeps other writers away from `output`, and yields a work folder on the same disk.

    `identity` is text that differs whenever the output would. If the job fails or is killed, the folder keeps what was
    saved in it for the next claim with that identity, and a claim with another identity is refused. A job without an
    identity cannot go on, so its folder always starts empty. The folder is deleted when the job ends well.

    Check inside the claim that `output` is still free, since another writer may just have finished it.
    """
    progress = output.with_name(output.name + PROGRESS_SUFFIX)
    if os.path.lexists(progress) and not progress.is_dir():
        raise CsiloopError(f"{progress} is in the way of csiloop's work folder; move it or choose another --out")
    progress.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(progress / _LOCK).acquire(blocking=False)
    except (Timeout, FileNotFoundError) as error:
        raise OutputTakenError(f"{output} is being written by another process; choose another --out") from error
    work, scratch = (progress / _job_name(name) for name in (identity, None))
    with ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, progress)
        cleanup.enter_context(lock)
        # The lock file goes before the lock is released, or it might be the next writer's.
        cleanup.callback(_remove_lock_file, progress)
        shutil.rmtree(scratch, ignore_errors=True)
        for other in progress.iterdir():
            if _JOB_FOLDER.fullmatch(other.name) and other != work and any(other.iterdir()):
                raise OutputTakenError(
                    f"{progress} holds unfinished work with other settings, code, weights or data; "
                    "delete it to start afresh, or choose another --out"
                )
        work.mkdir(exist_ok=True)
        cleanup.callback(_remove_if_empty, work)
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield work
        shutil.rmtree(work)


@contextmanager
def publishing(work: Path, output: Path) -> Iterator[Path]:
    """For a job with several files: yields an empty folder to write them in, and then moves them beside `output`.

    `output` is moved last, so it marks the others as whole. A file that is in the way is replaced only if this job
    put it there before a kill.
    """
    staged = work / "finished"
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    yield staged
    files = sorted(staged.iterdir(), key=lambda file: file.name == output.name)
    require_free((output.with_name(file.name) for file in files), work)
    for file in files:
        _sync(file)
        _receipt(file, work).touch()
        file.replace(output.with_name(file.name))


def require_free(paths: Iterable[Path], work: Path) -> None:
    """Refuses any of `paths` that exists, unless the job with this `work` folder published it."""
    for path in filter(os.path.lexists, paths):
        if not (path.is_file() and _receipt(path, work).exists()):
            raise OutputTakenError(f"{path.parent} already holds {path.name}; {NO_OVERWRITING}")


class OutputTakenError(CsiloopError):
    """The output exists, or another job has it, running or unfinished."""


def _sync(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def _receipt(file: Path, work: Path) -> Path:
    """The empty file which says that a job published this content."""
    with open(file, "rb") as content:
        return work / f"published-{hashlib.file_digest(content, 'sha256').hexdigest()}"


def _job_name(identity: str | None) -> str:
    return "job-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_lock_file(progress: Path) -> None:
    # Windows cannot delete an open file, and there the lock deletes it on release.
    with suppress(OSError):
        (progress / _LOCK).unlink()
