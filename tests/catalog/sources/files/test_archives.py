import bz2
import gzip
import io
import random
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from cliplake.catalog.sources.files import archives, limits, open_archive, open_files
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import LFS_POINTER, sha256, tar_bytes, write_tree
from tests.storage.test_fuzz import ROUNDS, mutated

MEMBERS = [("./a/10.bin", b"ten" * 400), ("b/é" + "long" * 40, b""), ("a/2.bin", b"two")]
TAR = tar_bytes(MEMBERS, format=tarfile.GNU_FORMAT)


def contents_of(folder, archive, **options):
    with open_files(write_tree(folder, {"x.tar": archive})) as files:  # noqa: SIM117
        with open_archive(files, "x.tar", **options) as members:
            return {name: members.read(name) for name in members.names()}


def zip_bytes(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["w", "w:gz", "w:bz2", "w:xz", "zip"])
def test_members_read_whatever_the_suffix_says(tmp_path, kind, scratch_files):
    archive = zip_bytes(MEMBERS) if kind == "zip" else tar_bytes(MEMBERS, kind)
    assert contents_of(tmp_path, archive) == {name.removeprefix("./"): c for name, c in MEMBERS}
    assert scratch_files() == []


def test_a_real_shard_agrees_with_tarfile(shared_data):
    path = shared_data / "real/webdataset/sample.tgz"
    with (
        tarfile.open(path) as tar,
        open_files(path) as files,
        open_archive(files, path.name) as members,
    ):
        expected = {info.name: tar.extractfile(info).read() for info in tar if info.isreg()}
        assert {name: members.read(name) for name in members.names()} == expected


def test_a_member_is_a_seekable_file_with_its_own_end(tmp_path):
    files = open_files(write_tree(tmp_path, {"x.tar": TAR}))
    with open_archive(files, "x.tar") as members, members.open("a/10.bin") as file:
        assert file.seek(-4, io.SEEK_END) == 1196
        assert file.read(100) == b"nten"


def test_the_last_of_two_members_wins(tmp_path):
    members = [("a", b"old"), ("b", tarfile.LNKTYPE, "a"), ("./a", b"new")]
    assert contents_of(tmp_path, tar_bytes(members)) == {"a": b"new", "b": b"old"}


def test_links_devices_and_escaping_names_are_never_read(tmp_path, scratch_files):
    outside = write_tree(tmp_path, {"private": b"private"}) / "private"
    special = [
        ("soft", tarfile.SYMTYPE, str(outside)),
        ("hard", tarfile.LNKTYPE, str(outside)),
        ("device", tarfile.CHRTYPE, ""),
    ]
    escaping = [("../private", b"changed"), (str(outside), b"changed")]
    second_name = ("again", tarfile.LNKTYPE, "./deep/ok.bin")
    archive = tar_bytes([("deep/ok.bin", b"ok"), second_name, *special, *escaping])
    with open_files(write_tree(tmp_path / "s", {"x.tar": archive})) as files:  # noqa: SIM117
        with open_archive(files, "x.tar") as members:
            assert members.names() == ("again", "deep/ok.bin", "device", "hard", "private", "soft")
            assert members.read("again") == b"ok"
            for name in ("soft", "hard", "device", "private"):
                with pytest.raises(SourceError, match=f"x.tar, member {name}: a link"):
                    members.read(name)
            copy = members.local_path("deep/ok.bin")
            assert (copy.read_bytes(), scratch_files()) == (b"ok", [copy])
            assert not {"deep", "ok.bin"} & set(copy.parts)
    assert outside.read_bytes() == b"private"


def test_a_zip_lists_the_members_that_it_will_not_read(tmp_path):
    link = zipfile.ZipInfo("soft")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for name in ("ok", link, "../outside", "../ok"):
            archive.writestr(name, str(name))
    with open_files(tmp_path) as files, open_archive(files, "x.zip") as members:
        assert members.names() == ("ok", "outside", "soft")
        assert members.read("ok") == b"ok"
        for name in ("outside", "soft"):
            with pytest.raises(SourceError, match=f"x.zip, member {name}: a link or a name"):
                members.read(name)


def test_threads_share_one_scan_and_one_inflated_copy(tmp_path, monkeypatch, scratch_files):
    scans, scan = [], archives._scan
    monkeypatch.setattr(archives, "_scan", lambda *args: scans.append(1) or scan(*args))
    members = [(str(n), bytes([n]) * 9000) for n in range(40)]

    def read(member):
        with open_archive(files, "x.tgz") as archive:
            return member[0], archive.read(member[0])

    write_tree(tmp_path, {"x.tgz": tar_bytes(members, "w:gz")})
    with open_files(tmp_path) as files, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, members)) == members
        assert len(scans) == len(scratch_files()) == 1


def test_a_wrong_hash_names_archive_and_member(tmp_path):
    assert contents_of(tmp_path, TAR, sha256=sha256(TAR))
    with pytest.raises(SourceError, match=r"x\.tar: its SHA256"):
        contents_of(tmp_path, TAR[:700], sha256=sha256(TAR))
    with open_archive(open_files(write_tree(tmp_path, {"x.tar": TAR})), "x.tar") as members:
        members.check("a/2.bin", sha256(b"two"))
        with pytest.raises(SourceError, match=r"x\.tar, member a/2\.bin: its SHA256"):
            members.check("a/2.bin", sha256(b"2"))


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html><p>Sign in", "web page"),
        (TAR[:1000], "cut off"),
        (TAR[:2048], "cut off"),
        (TAR[:2048] + b"?" + TAR[2049:], "damaged"),
        (TAR[:2048] + bytes(512) + TAR[2560:], "damaged"),
        (gzip.compress(TAR)[:-6], "cut off"),
    ],
    ids=["empty", "lfs", "html", "in a member", "between members", "flipped", "zeroed", "gzip"],
)
def test_a_broken_archive_never_reads_as_a_smaller_one(tmp_path, archive, cause):
    with pytest.raises(SourceError, match=rf"x\.tar: .*{cause}"):
        contents_of(tmp_path, archive)


def test_archives_joined_by_cat_are_not_read_in_part(tmp_path):
    joined = tar_bytes([("a", b"1")]) + tar_bytes([("b", b"2")])
    with pytest.raises(SourceError, match="data follows the end marker"):
        contents_of(tmp_path, joined)


@pytest.mark.parametrize("pack", [tar_bytes, zip_bytes])
def test_too_many_members_are_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 20)
    assert len(contents_of(tmp_path, pack([(f"é{n}", b"x") for n in range(20)]))) == 20
    with pytest.raises(SourceError, match="members: 21, past the limit of 20"):
        contents_of(tmp_path, pack([(f"é{n}", b"x") for n in range(21)]))


def test_a_header_that_claims_a_huge_name_is_refused(tmp_path):
    info = tarfile.TarInfo("././@LongLink")
    info.type, info.size = tarfile.GNUTYPE_LONGNAME, 2**32
    with pytest.raises(SourceError, match="bytes in a header"):
        contents_of(tmp_path, info.tobuf(tarfile.GNU_FORMAT) + TAR)


def test_a_decompression_bomb_is_refused(tmp_path, monkeypatch, scratch_files):
    monkeypatch.setattr(limits, "ALWAYS_INFLATED_BYTES", 2**20)
    with pytest.raises(SourceError, match="decompression bomb"):
        contents_of(tmp_path, bz2.compress(bytes(2**22)) * 10_000)
    assert scratch_files() == []


@pytest.mark.parametrize("kind", ["zip", "stored zip", "zip64", "w", "w:gz", "w:bz2", "w:xz"])
def test_a_damaged_archive_gives_its_members_or_an_error(tmp_path, monkeypatch, kind):
    contents = {f"{n}.bin": random.Random(n).randbytes(50) * 20 for n in range(3)}
    if "zip" in kind:
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1 if kind == "zip64" else 0xFFFF)
        packing = zipfile.ZIP_STORED if kind == "stored zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(tmp_path / "whole", "w", packing) as archive:
            archive.comment = b"a comment"
            for name, content in contents.items():
                archive.writestr(name, content)
    else:
        (tmp_path / "whole").write_bytes(tar_bytes(list(contents.items()), kind))

    def read(name):
        with open_files(tmp_path) as files, open_archive(files, name) as members:
            return {member: members.read(member) for member in members.names()}

    assert read("whole") == contents
    whole, draw = (tmp_path / "whole").read_bytes(), random.Random(0)
    for number in range(4 * ROUNDS):
        damaged = mutated(whole[::-1], draw)[::-1] if number % 2 else mutated(whole, draw)
        (tmp_path / "damaged").write_bytes(damaged)
        with suppress(SourceError):
            found = read("damaged")
            assert found == contents or kind == "w"  # a plain TAR has no checksum of its members
