import pytest

from csiloop.components import CsiloopError
from csiloop.sim.core.files import atomic_path, claim_output, write_file


def tree(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_a_failed_write_leaves_the_old_file_and_the_users_partial_one(tmp_path):
    (tmp_path / "a.partial").write_text("mine")
    write_file(tmp_path / "a", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "a.partial": "mine"}


def test_saved_work_serves_only_the_job_that_saved_it(tmp_path):
    with pytest.raises(KeyboardInterrupt), claim_output(tmp_path / "out", "first") as work:
        write_file(work / "block", b"1")
        raise KeyboardInterrupt
    for other in ("second", None):
        with pytest.raises(CsiloopError, match="unfinished work"), claim_output(tmp_path / "out", other):
            pass
    with claim_output(tmp_path / "out", "first") as work:
        assert (work / "block").read_bytes() == b"1"
    assert tree(tmp_path) == set()


@pytest.mark.parametrize(("identity", "saves"), [(None, True), ("job", False)])
def test_a_failure_with_nothing_to_go_on_from_leaves_nothing(tmp_path, identity, saves):
    with pytest.raises(KeyboardInterrupt), claim_output(tmp_path / "out", identity) as work:
        if saves:
            write_file(work / "block", b"1")
        raise KeyboardInterrupt
    assert tree(tmp_path) == set()


def test_a_second_writer_is_refused_and_does_the_first_no_harm(tmp_path):
    with claim_output(tmp_path / "out") as work:
        write_file(work / "block", b"1")
        for _ in range(2):
            with pytest.raises(CsiloopError, match="being written"), claim_output(tmp_path / "out"):
                pass
        assert (work / "block").exists()


def test_the_users_files_in_the_way_survive(tmp_path):
    with claim_output(tmp_path / "a", "job") as work:
        (work.parent / "notes.txt").write_text("mine")
    (tmp_path / "b.csiloop-progress").write_text("mine")
    with pytest.raises(CsiloopError, match="in the way"), claim_output(tmp_path / "b"):
        pass
    assert tree(tmp_path) == {"a.csiloop-progress", "a.csiloop-progress/notes.txt", "b.csiloop-progress"}
