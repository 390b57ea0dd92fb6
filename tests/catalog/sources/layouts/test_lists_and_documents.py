"""What the small files beside clips add: lists of a split's clips, and a JSON file a clip."""

import json

import pytest

import cliplake
from cliplake.errors import SourceError
from tests.catalog.sources.files.builders import write_tree
from tests.catalog.sources.layouts.fixtures import column, pictures, write_npz

NAMES = ("007", "b c", "mass_0.85")


def write_texts(source, texts):
    write_tree(source, {path: text.encode() for path, text in texts.items()})


@pytest.fixture(params=["bare", "with a manifest"])
def clips(source, request):
    for name in NAMES:
        write_npz(source / f"clips/{name}.npz", rgb=pictures(2))
    if request.param != "bare":
        rows = "".join(f"{name},clips/{name}.npz\n" for name in NAMES)
        write_texts(source, {"manifest.csv": f"id,path\n{rows}"})
    return source


@pytest.mark.parametrize(
    "lists",
    [
        {"train.txt": "007\nb c\n", "val.txt": "mass_0.85"},
        {"Train.TXT": "\ufeff# mine\r\n007.npz \r\n\r\nb c.npz\r\n", "val.txt": "mass_0.85.npz 3"},
        {"splits/train.txt": ".\\clips\\007.npz\n../clips/b c", "clips/val.lst": "mass_0.85"},
        {"trainlist.txt": "/mnt/x/007.npz\nmine/clips/b c.npz", "val_ids.txt": "C:\\mass_0.85.npz"},
        {"train.txt": "007\nb c", "train_small.txt": "007", "val.txt": "mass_0.85"},
        {"splits.json": '{"train": ["007", "b c"], "val": ["mass_0.85"], "seed": 1}'},
        {"splits/train.json": '["007", "b c"]', "splits/val.json": '["mass_0.85"]'},
    ],
)
def test_lists_give_the_split(clips, ingest, caplog, lists):
    write_texts(clips, lists)
    assert column(ingest(clips), "split") == ["train", "train", "val"]
    assert not caplog.text


def test_what_lists_and_clips_do_not_share_is_reported(clips, ingest, caplog):
    write_texts(clips, {"train.txt": "007\ngone", "test_ood.txt": "b c", "train_log.txt": "b c"})
    write_texts(clips, {"val.txt": ""})
    assert column(ingest(clips), "split") == ["train", "test_ood", None]
    assert "are empty: val.txt" in caplog.text
    assert "train.txt names gone" in caplog.text
    assert "No list of a split names" in caplog.text


def test_a_clip_in_two_lists_is_refused(clips, ingest):
    write_texts(clips, {"train.txt": "b c\n007", "val.txt": "007"})
    with pytest.raises(SourceError, match=r"val\.txt:1: puts 007 in val, but .*train\.txt:2"):
        ingest(clips)


def test_names_that_start_again_in_each_folder(source, ingest):
    for name in ("test/0", "train/0", "train/1"):
        write_npz(source / f"{name}.npz", rgb=pictures(2))
    write_texts(source, {"test.txt": "0", "val.txt": "0"})
    with pytest.raises(SourceError, match=r"val\.txt:1: 0 could be test/0, train/0"):
        ingest(source)
    write_texts(source, {"val.txt": "train/0"})
    assert column(ingest(source), "split") == ["test", "val", "train"]


DOCUMENTS = [{"family": "f", "mass": 0.5}, {"family": "f", "mass": 2**40, "wind": {"x": 1}}]


def write_described(source, array, document):
    for number, fields in enumerate(DOCUMENTS):
        write_npz(source / array.format(number), rgb=pictures(2, number))
        write_texts(source, {document.format(number): json.dumps(fields)})


@pytest.mark.parametrize(
    ("array", "document"),
    [
        ("ep{}/rgb.npz", "ep{}/metadata.json"),
        ("ep{}/data.npz", "ep{}/config.json"),
        ("ep{}.npz", "ep{}_meta.json"),
    ],
)
def test_a_bare_episodes_json_gives_columns(source, ingest, array, document):
    write_described(source, array, document)
    assert ingest(source).sql("select mass, wind.x from clips").rows() == [(0.5, None), (2**40, 1)]


@pytest.mark.parametrize(
    ("array", "document", "header", "row"),
    [
        ("{}.npz", "about/{}.json", "path,metadata_path", "{0}.npz,about\\{0}.json"),
        ("ep{}/rgb.npz", "ep{}/metadata.json", "dir", "ep{0}"),
        ("ep{}/rgb.npz", "ep{}/metadata.json", "path", "ep{0}/rgb.npz"),
        ("ep{}.npz", "ep{}.json", "path", "ep{0}.npz"),
    ],
)
def test_a_records_json_is_a_struct_column(source, ingest, array, document, header, row):
    write_described(source, array, document)
    write_texts(source, {"m.csv": f"id,{header}\na,{row.format(0)}\nb,{row.format(1)}\n"})
    lake = ingest(source, recipe=str(cliplake.inspect(source)))
    found = lake.sql("select sample_id, family_id, metadata.mass, metadata.wind.x from clips")
    assert found.rows() == [("a", "f", 0.5, None), ("b", "f", 2**40, 1)]


def test_json_that_a_record_names_as_arrays_is_no_column(source):
    write_described(source, "{}.npz", "{}.json")
    write_texts(source, {"m.csv": "id,path,forces\na,0.npz,0.json\nb,1.npz,1.json\n"})
    recipe = cliplake.inspect(source)
    assert "forces" in recipe.streams and not recipe.clips.documents


def test_a_records_json_may_be_absent_but_not_broken(source, ingest, caplog):
    write_described(source, "{}.npz", "{}.json")
    write_texts(source, {"m.csv": "id,path,meta\na,0.npz,0.json\nb,1.npz,1.json\n", "1.json": "{"})
    with pytest.raises(SourceError, match=r"1\.json"):
        ingest(source)
    (source / "1.json").unlink()
    assert column(ingest(source), "meta_json") == [DOCUMENTS[0], None]
    assert "absent: 1.json" in caplog.text
