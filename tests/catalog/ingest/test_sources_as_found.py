"""Sources in the states in which people have them."""

import json
import shutil
import tarfile

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import cliplake
from tests.sources import clip_arrays, read_lines


def write_episodes(folder, names):
    for number, name in enumerate(names):
        np.savez(
            folder / name,
            rgb=np.full((8, 16, 16, 3), number, np.uint8),
            state=clip_arrays(number, 8)["speed"],
        )


def test_a_document_with_a_list_for_each_split(tmp_path):
    write_episodes(tmp_path, ["a.npz", "b.npz", "c*.npz"])
    lists = {"train": [{"path": "a.npz"}, {"path": "b.npz"}], "test": [{"path": "c*.npz"}]}
    (tmp_path / "manifest.json").write_text(json.dumps(lists))
    sel = cliplake.ingest(tmp_path, tmp_path / "lake").select()
    assert sel.table["split"].to_list() == ["train", "train", "test"]
    assert sel["rgb"][:, 0, 0, 0, 0].read().tolist() == [0, 1, 2]


def test_durations_and_files_that_no_record_names(tmp_path, caplog):
    write_episodes(tmp_path, ["a.npz", "b.npz", "c.npz"])
    rows = {"path": ["a.npz", "b.npz"], "took": pd.to_timedelta([1, 2], "ns")}
    pd.DataFrame(rows).to_parquet(tmp_path / "manifest.parquet")
    assert cliplake.ingest(tmp_path, tmp_path / "lake").select().table["took"].to_list() == [1, 2]
    assert "no record names c.npz" in caplog.text


def test_members_that_a_downloader_extracted(toy_source, toy_lake, tmp_path):
    folder = shutil.copytree(toy_source, tmp_path / "toy", ignore=shutil.ignore_patterns("*.tar"))
    wanted = toy_lake.select()[[3, 40]]
    for row in read_lines(toy_source / "asset_index.jsonl"):
        if row["path"] in wanted.table["rgb_path"]:
            (folder / row["path"]).parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(toy_source / row["archive"]) as archive:
                (folder / row["path"]).write_bytes(archive.extractfile(row["member"]).read())
    lake = cliplake.ingest(folder, tmp_path / "lake", catalog_only=True)
    assert_array_equal(lake.select()[[3, 40]].fetch(mode="student")["rgb"], wanted["rgb"])


def test_an_npz_export_ingests_again(toy_lake, tmp_path):
    sel = toy_lake.select()[::20]
    again = cliplake.ingest(sel.export(tmp_path / "npz", to="npz"), tmp_path / "lake").select()
    assert_array_equal(again["rgb"], sel["rgb"])
    columns = ["sample_id", "family_id", "split", "cohorts"]
    assert again.table[columns].equals(sel.table[columns])
