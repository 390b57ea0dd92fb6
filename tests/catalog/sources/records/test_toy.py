"""Toy v2.1 with no recipe, in the generator's words and in others."""

import gc
import json
import shutil

import numpy as np
import pytest

import cliplake
from cliplake.catalog.sources import asset_index
from cliplake.catalog.sources.records import spill
from cliplake.demo import write_toy
from cliplake.errors import CliplakeError, NotFetchedError
from tests.catalog.sources.records.writing import write_jsonl
from tests.end_to_end.cards.toy import read_jsonl, rewrite_toy, toy_arrays, toy_rows

FRAMES, OBSERVED = 16, 6


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_toy(tmp_path_factory.mktemp("toy"), size=16, frames=FRAMES)


@pytest.fixture(scope="module")
def rows(source):
    return toy_rows(source)


@pytest.fixture(scope="module")
def arrays(source):
    return toy_arrays(source)


@pytest.fixture(scope="module")
def banks(source):
    return read_jsonl(source / "references/banks.jsonl")


@pytest.fixture(scope="module")
def legacy(source):
    return read_jsonl(source / "references/legacy.jsonl")


@pytest.fixture
def copy(source, tmp_path):
    return shutil.copytree(source, tmp_path / "source")


def edit(path, change):
    write_jsonl(path, [change(row) for row in read_jsonl(path)])


def without(row, *names):
    return {name: value for name, value in row.items() if name not in names}


def as_published(source, target):
    return source


def by_folder(source, target):
    """Records give only a folder, factors are nested, and a bank gives only its trajectory."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("manifests", "references"))
    factors = ("geometry", "regime", "camera", "appearance", "panel", "camera_ood")
    write_jsonl(
        target / "a.jsonl",
        [
            {
                "location": row["rgb_path"].rpartition("/")[0] + "/",
                "Handle": row["sample_id"],
                "physics": {"family": row["family_id"], "traj": row["trajectory_id"]},
                "part": row["split"],
                "routes": row["cohorts"],
                "factors": {name: row.get(name) for name in factors},
            }
            for row in toy_rows(source).values()
        ],
    )
    listed = [row for path in sorted(source.glob("references/*")) for row in read_jsonl(path)]
    write_jsonl(
        target / "b.jsonl",
        [
            {
                "of": row["trajectory_id"],
                "draws": 8,
                "states": row["state_path"],
                "frames": row.get("rgb_path"),
            }
            for row in listed
        ],
    )
    edit(
        target / "asset_index.jsonl",
        lambda row: {
            "h1": row["archive_sha256"].upper(),
            "in": row["archive"].rpartition("/")[2],
            "h2": row["sha256"],
            "p": row["path"].replace("/", "\\"),
        },
    )
    (target / "asset_index.jsonl").rename(target / "c.jsonl")
    return target


def by_cohort(source, target):
    """A manifest for each cohort, among files that are not manifests."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("manifests"))
    rows = list(toy_rows(source).values())
    for cohort in {name for row in rows for name in row["cohorts"]}:
        members = [without(row, "cohorts") for row in rows if cohort in row["cohorts"]]
        write_jsonl(target / f"manifests/{cohort}.jsonl", members)
    write_jsonl(target / "selection.jsonl", [rows[0] | {"split": "stale"}])
    write_jsonl(target / "scores.jsonl", [{"sample_id": rows[0]["sample_id"], "psnr": 1.0}])
    write_jsonl(target / "archives.jsonl", [{"archive": "archives/a.tar", "sha256": "0" * 64}])
    (target / "audit").mkdir()
    (target / "audit/contingency.csv").write_text('camera,count\n"moving,3\n')
    (target / "release.json").write_text('{"context": {"observed_frames": 6}, "num_frames": 16}')
    return target


@pytest.fixture(scope="module", params=[as_published, rewrite_toy, by_folder, by_cohort])
def lake(request, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imitation")
    return cliplake.ingest(
        request.param(source, folder / "source"), folder / "lake", catalog_only=True
    )


def pick(lake, *ids):
    return lake.select("select unnest($ids) as sample_id", {"ids": list(ids)})


def attached(lake, stream):
    query = f"select sample_id from futures where stream {stream}"
    return set(lake.sql(query)["sample_id"])


def test_clips_have_their_families_splits_and_cohorts(lake, rows):
    names = ("sample_id", "family_id", "trajectory_id", "split", "camera_ood")
    found = lake.sql(f"select {', '.join(names)}, list_sort(cohorts), fps, n_frames from clips")
    assert sorted(found.rows()) == sorted(
        (*map(row.get, names), sorted(row["cohorts"]), 24, FRAMES) for row in rows.values()
    )


def test_banks_attach_only_where_they_apply(lake, rows, banks, legacy):
    canonical = {bank["sample_id"] for bank in banks}
    trajectories = {bank["trajectory_id"] for bank in legacy}
    rerenders = {name for name, row in rows.items() if row["trajectory_id"] in trajectories}
    assert attached(lake, "= 'rgb'") == canonical
    assert attached(lake, "<> 'rgb'") == canonical | rerenders


def test_the_sampler_has_the_published_weights(lake):
    selection = lake.select("select sample_id from clips where split = 'train'")
    probability = selection.sampler(10).probabilities()
    is_core = np.array([list(names) == ["legacy_core"] for names in selection.table["cohorts"]])
    assert probability[is_core].sum() == pytest.approx(0.15)


def test_a_fetch_gives_the_live_copy_of_every_stream(lake, rows, arrays, banks):
    corrected = next(row for row in rows.values() if "scene" in row)
    canonical = rows[banks[1]["sample_id"]]
    core = next(iter(rows.values()))
    selection = pick(lake, canonical["sample_id"], corrected["sample_id"], core["sample_id"])
    with pytest.raises(NotFetchedError):
        selection["rgb"].read()
    selection = selection.fetch(references=True)
    for name in selection.table["sample_id"]:
        one, row = selection.where(f"sample_id = '{name}'"), rows[name]
        for field in ("rgb", "state", "camera", "segmentation", "visibility", "depth", "points"):
            for key, expected in (
                arrays(row[f"{field}_path"]).items() if f"{field}_path" in row else ()
            ):
                np.testing.assert_array_equal(one[key][0].read(), expected, strict=True)
    assert arrays(corrected["rgb_path"])["rgb"].any()

    one = selection.where(f"sample_id = '{canonical['sample_id']}'")
    views = arrays(canonical["multiview_path"])["rgb"].swapaxes(0, 1)
    np.testing.assert_array_equal(one.dataset(mode="teacher")[0]["views"], views[:OBSERVED])
    assert one.dataset()[0]["rgb"].shape == (OBSERVED, 16, 16, 3)
    for stream, field in (("rgb", "rgb_path"), ("position", "state_path")):
        np.testing.assert_array_equal(
            one.futures[stream][0].read(), arrays(banks[1][field])[stream]
        )
    query = "select frame from events where sample_id = ?"
    events = one.lake.sql(query, [canonical["sample_id"]], partial=True)
    assert events["frame"].to_list() == arrays(canonical["events_path"])["frame"].tolist()
    with pytest.raises(CliplakeError, match=corrected["sample_id"]):
        selection.where(f"sample_id = '{corrected['sample_id']}'").futures["rgb"]


def test_a_clips_archived_json_gives_columns_once_it_is_fetched(source, tmp_path, rows):
    lake = cliplake.ingest(source, tmp_path / "lake", catalog_only=True)
    corrected = next(name for name, row in rows.items() if "scene" in row)
    for name in (corrected, next(iter(rows))):
        lake = pick(lake, name).fetch(mode="student").lake
    found = lake.sql("select sample_id, version from clips where version is not null", partial=True)
    assert found.rows() == [(next(iter(rows)), "2.1"), (corrected, "2.1")]


def test_the_downloaders_selection_loads_through_the_id_mapping(source, tmp_path):
    other = rewrite_toy(source, tmp_path / "source")
    chosen = read_jsonl(other / "v2.1/lists/new.jsonl")[5:2:-1]
    write_jsonl(other / "selection.jsonl", chosen)
    shutil.rmtree(other / "v2.1/shards")
    lake = cliplake.ingest(other, tmp_path / "lake", catalog_only=True)
    loaded = lake.load_selection(other / "selection.jsonl")
    assert loaded.table["sample_id"].to_list() == [row["clip_uid"] for row in chosen]
    notes = str(cliplake.inspect(other)).replace("\n# ", " ")
    assert "Check: The family is physical_family" in notes
    assert "Left out: selection.jsonl" in notes


@pytest.mark.parametrize(
    ("dropped_from_banks", "dropped_from_clips"),
    [
        (["sample_id"], ["camera_ood"]),
        (["sample_id"], ["camera", "appearance", "panel", "camera_ood", "renderer"]),
        (["sample_id", "trajectory_id", "strength"], []),
        (["sample_id", "trajectory_id", "family_id"], []),
    ],
)
def test_a_bank_whose_render_is_unknown_is_attached_to_none(
    copy, tmp_path, dropped_from_banks, dropped_from_clips
):
    edit(copy / "references/banks.jsonl", lambda row: without(row, *dropped_from_banks))
    for path in copy.glob("manifests/*"):
        edit(path, lambda row: without(row, *dropped_from_clips))
    assert any("attached to no clip" in note for note in cliplake.inspect(copy).checks)
    assert not attached(cliplake.ingest(copy, tmp_path / "lake", catalog_only=True), "= 'rgb'")


def test_a_bank_that_names_a_static_render_is_not_attached(copy, tmp_path):
    edit(
        copy / "references/banks.jsonl",
        lambda row: row | {"sample_id": row["sample_id"].replace("moving", "static")},
    )
    assert not attached(cliplake.ingest(copy, tmp_path / "lake", catalog_only=True), "= 'rgb'")


def test_a_bank_keeps_its_shared_observation(source, tmp_path, banks, arrays):
    lake = cliplake.ingest(source, tmp_path / "lake", catalog_only=True)
    futures = pick(lake, banks[0]["sample_id"]).fetch(references=True).futures
    expected = arrays(banks[0]["observation_path"])["rgb"]
    np.testing.assert_array_equal(futures["observation"][0].read(), expected)


def test_a_bank_is_found_by_family_and_strength(copy, tmp_path, banks):
    edit(copy / "references/banks.jsonl", lambda row: without(row, "sample_id", "trajectory_id"))
    lake = cliplake.ingest(copy, tmp_path / "lake", catalog_only=True)
    assert attached(lake, "= 'rgb'") == {bank["sample_id"] for bank in banks}


def test_bank_paths_in_every_renders_own_record(copy, tmp_path, banks, arrays):
    paths = {bank["trajectory_id"]: bank["rgb_path"] for bank in banks}
    shutil.rmtree(copy / "references")
    edit(
        copy / "manifests/extension.jsonl",
        lambda row: row | {"reference_rgb": paths.get(row["trajectory_id"])},
    )
    lake = cliplake.ingest(copy, tmp_path / "lake", catalog_only=True)
    assert attached(lake, "= 'rgb'") == {bank["sample_id"] for bank in banks}
    assert not any("reference" in name for name in cliplake.inspect(copy).streams)
    futures = pick(lake, banks[0]["sample_id"]).fetch(references=True).futures["rgb"]
    np.testing.assert_array_equal(futures[0].read(), arrays(banks[0]["rgb_path"])["rgb"])


def test_a_manifest_that_speaks_of_banks_still_lists_clips(copy, tmp_path, rows, banks):
    edit(copy / "manifests/extension.jsonl", lambda row: row | {"bank_id": "b", "n_futures": 2})
    (copy / "manifests/extension.jsonl").rename(copy / "manifests/strength_bank.jsonl")
    lake = cliplake.ingest(copy, tmp_path / "lake", catalog_only=True)
    assert set(lake.sql("select sample_id from clips")["sample_id"]) == set(rows)
    assert attached(lake, "= 'rgb'") == {bank["sample_id"] for bank in banks}


@pytest.mark.parametrize("kept", [["rgb_path"], ["rgb_path", "dir"], []])
def test_the_index_gives_the_files_that_records_do_not_name(source, copy, kept):
    def change(row):
        row["dir"] = row["rgb_path"].rpartition("/")[0]
        return without(row, *(n for n in row if n.endswith(("_path", "dir")) and n not in kept))

    for path in copy.glob("manifests/*"):
        edit(path, change)
    assert cliplake.inspect(copy).streams.keys() == cliplake.inspect(source).streams.keys()


def test_a_family_is_suggested_but_never_taken_from_values(copy):
    for path in copy.glob("manifests/*"):
        edit(path, lambda row: without(row, "family_id") | {"batch": row["family_id"]})
    recipe = cliplake.inspect(copy)
    assert recipe.clips.family_id is None
    assert any("No field is named as a family" in n and "batch" in n for n in recipe.checks)


def test_without_a_release_file_the_card_gives_the_numbers(copy):
    (copy / "release.json").write_text(json.dumps({"frames": 76 * 96, "bytes": 1}))
    recipe = cliplake.inspect(copy)
    assert (recipe.fps, recipe.observed_frames, recipe.clips.n_frames) == (24, 36, None)
    assert recipe.sampler.weights["tracking_cross"] == 0.15


def test_other_clips_with_the_same_cohorts_keep_their_own_length(tmp_path):
    cohorts = ["enriched", "tracking_cross", "stochastic_strength", "legacy_core", "history"]
    rows = [{"id": name, "cohorts": [name], "path": f"{name}.npz"} for name in cohorts]
    write_jsonl(tmp_path / "source/manifest.jsonl", rows)
    for name in cohorts:
        np.savez(tmp_path / f"source/{name}.npz", rgb=np.zeros((8, 16, 16, 3), np.uint8))
    lake = cliplake.ingest(tmp_path / "source", tmp_path / "lake")
    assert lake.sql("select distinct n_frames, fps from clips").rows() == [(8, None)]
    assert lake.select().dataset()[0]["rgb"].shape == (8, 16, 16, 3)


def test_paths_that_share_a_hash_keep_their_own_rows(source, tmp_path, monkeypatch):
    def stored(name):
        lake = cliplake.ingest(source, tmp_path / name, recipe, catalog_only=True)
        return lake._engine.catalog.scan("sources").collect()

    recipe = cliplake.inspect(source)
    expected, hashed = stored("a"), asset_index._hashed
    monkeypatch.setattr(asset_index, "_hashed", lambda paths: hashed(paths) % np.uint64(16))
    assert stored("b").equals(expected)
    index = {row["path"]: row for row in read_jsonl(source / "asset_index.jsonl")}
    for path, *found in expected.select("path", "archive", "sha256").rows():
        assert found == [index[path]["archive"], index[path]["sha256"]]


def test_inspect_lets_go_of_the_records_and_their_temporary_files(source, monkeypatch):
    maps = []
    monkeypatch.setattr(spill, "_MOST_HELD_BYTES", 0)
    monkeypatch.setattr(spill, "_release_pages", maps.append)
    cliplake.inspect(source)
    gc.collect()
    assert maps
    assert not any(reference() for reference in maps)


def test_the_printed_recipe_gives_the_same_lake(source, tmp_path):
    lakes = [
        cliplake.ingest(source, tmp_path / name, recipe=recipe, catalog_only=True)
        for name, recipe in (("a", None), ("b", str(cliplake.inspect(source))))
    ]
    for table in ("clips", "assets", "futures"):
        first, second = (lake.sql(f"from {table} order by all") for lake in lakes)
        assert len(first)
        assert first.equals(second)
