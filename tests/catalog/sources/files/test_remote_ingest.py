import json

import numpy as np
import pytest

import cliplake
from cliplake.errors import NotFetchedError, SourceError
from tests.catalog.sources.files.builders import npz_bytes, sha256, tar_bytes, write_tree

CLIPS = np.random.default_rng(0).integers(0, 255, (9, 5, 8, 8, 3), np.uint8)
RECIPE = """
[clips]
files = ["clips.jsonl"]
[asset_index]
files = ["index.jsonl"]
sha256 = "sha256"
archive_sha256 = "archive_sha256"
[streams.rgb]
path = "sample_id || '.npz'"
"""


def write_source(folder, wrong=()):
    """Three archives of three clips. `wrong` says which hashes miss a change to c4.npz in 1.tar."""
    contents, index = {}, []
    for shard in range(3):
        listed = {f"c{n}.npz": npz_bytes(rgb=CLIPS[n]) for n in range(3 * shard, 3 * shard + 3)}
        held = listed | ({"c4.npz": npz_bytes(rgb=CLIPS[0])} if wrong and shard == 1 else {})
        contents[f"{shard}.tar"] = tar_bytes(held.items())
        archive_hash = sha256(tar_bytes((listed if "archive" in wrong else held).items()))
        index += [
            {"path": name, "archive": f"{shard}.tar", "archive_sha256": archive_hash}
            | {"sha256": sha256(content)}
            for name, content in (listed if "member" in wrong else held).items()
        ]
    clips = [{"sample_id": f"c{n}", "n_frames": 5} for n in range(9)]
    for name, rows in (("clips.jsonl", clips), ("index.jsonl", index)):
        contents[name] = "\n".join(map(json.dumps, rows)).encode()
    return write_tree(folder, contents)


@pytest.fixture(params=["hub", "s3", "web"])
def server(request):
    return request.getfixturevalue(request.param)


def archives_requested(server):
    return sorted(path.rpartition("/")[2] for path in server.gets(".tar"))


def test_only_the_selected_archives_are_requested_once_each(server, tmp_path, scratch_files):
    url = server.publish(write_source(tmp_path / "source"))
    lake = cliplake.ingest(url, tmp_path / "lake", recipe=RECIPE)
    assert not [path for verb, path in server.requests if ".tar" in path and verb != "PUT"]
    selection = lake.select("select sample_id from clips where sample_id in ('c0', 'c2', 'c7')")
    with pytest.raises(NotFetchedError):
        selection["rgb"].read()
    fetched = selection.fetch()
    np.testing.assert_array_equal(fetched["rgb"].read(), CLIPS[[0, 2, 7]])
    fetched.fetch()
    assert archives_requested(server) == ["0.tar", "2.tar"]
    assert scratch_files() == []


@pytest.mark.parametrize("wrong", [["member"], ["archive", "member"]])
def test_a_wrong_hash_names_archive_and_member_and_commits_none_of_it(server, tmp_path, wrong):
    url = server.publish(write_source(tmp_path / "source", wrong))
    lake = cliplake.ingest(url, tmp_path / "lake", recipe=RECIPE)
    with pytest.raises(SourceError, match=r"1\.tar, member c4\.npz: its SHA256"):
        lake.select().fetch()
    ready = cliplake.open(tmp_path / "lake").sql("from assets where status = 'ready'")
    assert not set(ready["sample_id"]) & {"c3", "c4", "c5"}
    assert archives_requested(server).count("1.tar") == 1


def test_a_fetch_keeps_to_the_commit_and_outlasts_a_rate_limit(hub, tmp_path, waits):
    url = hub.publish(write_source(tmp_path / "source"), "v1")
    lake = cliplake.ingest(url, tmp_path / "lake", recipe=RECIPE, revision="v1")
    hub.publish(write_source(tmp_path / "source", ["member"]), "v1")
    hub.fail_next("1.tar", 429, 429)
    np.testing.assert_array_equal(lake.select().fetch()["rgb"].read(), CLIPS)
    assert archives_requested(hub) == ["0.tar", "1.tar", "1.tar", "1.tar", "2.tar"]


@pytest.mark.parametrize("server", ["hub", "s3"], indirect=True)
def test_a_remote_dataset_needs_no_recipe(server, toy_source, toy_lake, tmp_path):
    lake = cliplake.ingest(server.publish(toy_source), tmp_path / "lake")
    assert not server.gets(".tar")
    query = "select sample_id from clips order by sample_id limit 3"
    expected = toy_lake.select(query)["rgb"].read()
    np.testing.assert_array_equal(lake.select(query).fetch(["rgb"])["rgb"].read(), expected)


def test_a_manifest_on_a_web_server_needs_no_recipe(web, tmp_path):
    contents = {f"clips/{n}.npz": npz_bytes(rgb=clip) for n, clip in enumerate(CLIPS)}
    rows = "sample_id,path\n" + "".join(f"c{n},{name}\n" for n, name in enumerate(contents))
    url = web.publish(write_tree(tmp_path / "source", {"clips.csv": rows.encode(), **contents}))
    with pytest.raises(SourceError, match="point at the URL of a manifest"):
        cliplake.ingest(url, tmp_path / "lake")
    lake = cliplake.ingest(f"{url}/clips.csv", tmp_path / "lake")
    np.testing.assert_array_equal(lake.select().fetch()["rgb"].read(), CLIPS)
