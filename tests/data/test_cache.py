"""The cache under several processes, and the digests that it keeps."""

import multiprocessing
import os
import time

import pytest

from dw2d3d.data.io.cache import cached_folder

FORKS = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_one_process_builds_while_the_others_wait(tmp_path):
    together = FORKS.Barrier(4)

    def build(folder):
        (tmp_path / f"built by {os.getpid()}").touch()
        time.sleep(0.3)
        (folder / "content").touch()

    def use():
        together.wait()
        assert (cached_folder("test", tmp_path, 1, build) / "content").exists()

    processes = [FORKS.Process(target=use) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(list(tmp_path.iterdir())) == 1


def test_a_version_is_deleted_only_once_no_process_uses_it(tmp_path):
    def version(number):
        return cached_folder("test", tmp_path, number, lambda folder: None)

    first = version(1)
    other = FORKS.Process(target=version, args=[2])
    other.start()
    other.join()
    assert other.exitcode == 0 and first.is_dir()
    assert version(3).is_dir() and not first.exists()


def test_a_file_is_read_again_only_after_it_has_changed(tmp_path, monkeypatch):
    from dw2d3d.data.io import digests

    files, reads, read = [str(tmp_path / name) for name in "ab"], [], digests._read
    monkeypatch.setattr(digests, "_read", lambda path: reads.append(path) or read(path))
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    for name in "ab":
        (tmp_path / name).write_text("same")
    first = digests.file_digests(files)
    assert first == digests.file_digests(files) and sorted(reads) == files
    (tmp_path / "b").write_text("another")
    assert len(set(digests.file_digests(files).values())) == 2 and reads[2:] == files[1:]
