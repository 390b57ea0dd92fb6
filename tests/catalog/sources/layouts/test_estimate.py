import polars as pl

from cliplake.catalog.ingest.estimate import Estimate, estimate_bytes
from cliplake.catalog.sources.files import open_files

SCHEMA = {
    **dict.fromkeys(("stream", "path", "archive", "group"), pl.String),
    **dict.fromkeys(("size_bytes", "index", "start", "stop"), pl.Int64),
}


def estimate(source, rows, **options):
    with open_files(source) as files:
        return estimate_bytes(
            files, pl.DataFrame([{"stream": "x"} | r for r in rows], SCHEMA), **options
        )


def test_nothing_costs_nothing(source):
    assert estimate(source, []) == estimate(source, [{"path": "absent.mp4"}]) == Estimate(0, 0)


def test_an_archive_is_transferred_whole_and_once_without_being_opened(source):
    (source / "a.tar").write_bytes(b"not an archive!!" * 1000)
    members = [{"archive": "a.tar", "path": f"{n}.npy", "size_bytes": 100} for n in range(3)]
    assert estimate(source, members) == Estimate(16_000, 300)


def test_a_shared_file_counts_once_and_is_stored_pro_rata(source):
    (source / "a.npy").write_bytes(bytes(1000))
    clips = [{"path": "a.npy", "start": start, "stop": start + 10} for start in range(0, 100, 10)]
    assert estimate(source, clips) == Estimate(1000, 1000)
    assert estimate(source, clips[-2:]) == Estimate(1000, 200)
    assert estimate(source, [{"path": "a.npy", "index": 9}]) == Estimate(1000, 100)


def test_folders_and_sequences_are_sized_by_their_files(source):
    (source / "b.zarr/x").mkdir(parents=True)
    for name in ("b.zarr/x/0", "b.zarr/x/1", "0.png", "1.png", "2.png"):
        (source / name).write_bytes(bytes(100))
    assert estimate(source, [{"path": "b.zarr"}]).transfer_bytes == 200
    assert estimate(source, [{"path": "*.png"}]).transfer_bytes == 300
    assert estimate(source, [{"path": "."}]).transfer_bytes == 500


def test_video_grows_only_if_it_is_decoded(source):
    (source / "a.mp4").write_bytes(bytes(1000))
    assert estimate(source, [{"path": "a.mp4"}]) == Estimate(1000, 1000)
    assert estimate(source, [{"path": "a.mp4"}], decode=True) == Estimate(1000, 40_000)
