import os
import pickle
import signal
import subprocess
import sys
import tempfile

import pytest

from cliplake.catalog.sources.files import natural_key, open_archive, open_files
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import sha256, tar_bytes, write_tree


def test_names_are_data_files_in_natural_order(tmp_path):
    data = ["a.zarr/.zarray", "demo_2/x.npz", "demo_10/x.npz", "snapshots/1.json"]
    clutter = [".DS_Store", "demo_2/._x.npz", ".git/config", "__MACOSX/x.npz"]
    lakes = ["new/lock", "new/arrays/a/zarr.json", "old/snapshots/1.json", "old/tables/a.parquet"]
    write_tree(tmp_path, dict.fromkeys(data + clutter + lakes, b""))
    assert list(open_files(tmp_path).names()) == data


def test_natural_order_is_total():
    names = ["1", "a", "a01", "a1", "a2b", "a10", "a²"]
    assert sorted(names[3:] + names[:3], key=natural_key) == names


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("pattern", ["*.npz", "a/*", "a*/?.npz", "**/*.npz", "a/**/1*", "a/2.npz"])
def test_glob_agrees_with_pathlib(tmp_path, pattern, listed):
    names = ["1.npz", "a/2.npz", "a/10.npz", "a/b/1.npz", "a/b/c/1.txt", "ab/3.npz"]
    files = open_files(write_tree(tmp_path, dict.fromkeys(names, b"")))
    if listed:
        files.names()
    expected = [str(p.relative_to(tmp_path)) for p in tmp_path.glob(pattern) if p.is_file()]
    assert expected
    assert files.glob(pattern) == sorted(expected, key=natural_key)


def test_brackets_are_plain_text(tmp_path):
    files = open_files(write_tree(tmp_path, {"run[1]/a.npz": b"", "run1/a.npz": b""}))
    assert files.glob("run[1]/*") == ["run[1]/a.npz"]


def test_windows_paths_name_the_same_file(tmp_path):
    files = pickle.loads(pickle.dumps(open_files(write_tree(tmp_path, {"a/b.bin": b"x"}))))
    assert [files.read(path) for path in ("a\\b.bin", "./a//b.bin", ".\\a\\b.bin")] == [b"x"] * 3


@pytest.mark.parametrize("path", ["../out", "a/../../out", "..\\out", "{out}", "C:\\out", "a\0"])
def test_a_path_cannot_leave_the_root(tmp_path, path):
    write_tree(tmp_path, {"out": b"private", "root/a/b": b""})
    files = open_files(tmp_path / "root")
    for use in (files.read, files.stat, files.local_path, files.glob):
        with pytest.raises(SourceError, match="leaves the source"):
            use(path.format(out=tmp_path / "out"))


def test_links_out_of_the_root_are_followed_only_when_allowed(tmp_path, monkeypatch):
    write_tree(tmp_path, {"root-2/x.bin": b"outside", "root/own.bin": b""})
    (tmp_path / "root/file.bin").symlink_to("../root-2/x.bin")
    (tmp_path / "root/folder").symlink_to("../root-2")
    files = open_files(tmp_path / "root")
    for use in (lambda: files.read("file.bin"), lambda: files.stat("folder/x.bin"), files.names):
        with pytest.raises(SourceError, match=r"outside the source.*CLIPLAKE_LINK_TARGETS"):
            use()
    monkeypatch.setenv("CLIPLAKE_LINK_TARGETS", str(tmp_path / "root-2"))
    files = open_files(tmp_path / "root")
    assert files.names() == ("file.bin", "folder/x.bin", "own.bin")
    assert files.read("file.bin") == files.read("folder/x.bin") == b"outside"


def test_linked_folders_inside_the_root_are_listed_once(tmp_path):
    write_tree(tmp_path, {"runs/3/x.bin": b"x"})
    (tmp_path / "latest").symlink_to("runs/3")
    (tmp_path / "runs/3/loop").symlink_to("..")
    files = open_files(tmp_path)
    assert files.names() == ("runs/3/x.bin",)
    assert files.glob("latest/*.bin") == ["latest/x.bin"]


def test_a_hub_cache_snapshot_reads_through_its_links(tmp_path):
    repository = write_tree(tmp_path / "datasets--lab--clips", {"blobs/ab12": b"data"})
    folder = repository / "snapshots" / ("c" * 40) / "train"
    folder.mkdir(parents=True)
    (folder / "x.npz").symlink_to("../../../blobs/ab12")
    assert open_files(folder.parent).read("train/x.npz") == b"data"
    assert open_files(folder).read("x.npz") == b"data"
    assert open_files(folder / "x.npz").names() == ("x.npz",)


def test_a_single_file_shows_its_siblings_and_reaches_its_folder(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["run.h5", "run.json", "other.h5", "f/0.png"], b""))
    files = open_files(open_files(tmp_path / "run.h5").location)
    assert files.names() == ("run.h5", "run.json")
    assert files.glob("**/*.h5") == ["run.h5"]
    assert files.glob("f/*.png") == ["f/0.png"]


def test_only_regular_files_open(tmp_path):
    os.mkfifo(tmp_path / "pipe.npz")
    (tmp_path / "folder").mkdir()
    files = open_files(tmp_path)
    assert files.names() == ()
    for name in ("pipe.npz", "folder", "absent"):
        assert files.stat(name) is None
        with pytest.raises(SourceError, match=f"{name}: no such file"):
            files.open(name)


def test_version_and_hash_follow_the_file(tmp_path):
    files = open_files(write_tree(tmp_path, {"a": b"one"}))
    before = files.stat("a")
    files.check("a", sha256(b"one").upper())
    (tmp_path / "a").write_bytes(b"two")
    os.utime(tmp_path / "a", (1, 1))
    assert files.stat("a").version != before.version
    with pytest.raises(SourceError, match=f"a: its SHA256 is {sha256(b'two')}"):
        files.check("a", sha256(b"one"))


def test_scratch_of_a_killed_process_is_cleared_and_a_live_ones_is_not(tmp_path, scratch_files):
    write_tree(tmp_path, {"a.tgz": tar_bytes([("x", b"x")], "w:gz")})
    script = (
        "import os, sys; from cliplake.catalog.sources.files import open_archive, open_files\n"
        "with open_archive(open_files(sys.argv[1]), 'a.tgz'): os.kill(os.getpid(), 9)"
    )
    with open_files(tmp_path) as live, open_archive(live, "a.tgz"):
        (own,) = scratch_files()
        environment = {**os.environ, "TMPDIR": tempfile.gettempdir()}
        killed = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment)
        assert killed.returncode == -signal.SIGKILL
        (abandoned,) = set(scratch_files()) - {own}
        with open_files(tmp_path) as files, open_archive(files, "a.tgz"):
            assert own.exists()
            assert not abandoned.exists()
