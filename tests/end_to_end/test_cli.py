import csv
import errno
import io
import json

import pytest

from cliplake.cli import main
from tests.sources import RECIPE, clip_arrays, read_lines, write_source


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_source(tmp_path / "source", [clip_arrays(number) for number in range(4)])
    (tmp_path / "recipe.toml").write_text("\ufeff" + RECIPE, newline="\r\n")

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return run


def test_query_first_and_fetch_later(run, tmp_path):
    run("ingest", "source", "lake", "--recipe", "recipe.toml", "--catalog-only")
    assert "2 clips" in run("select", "lake", "select 'f1' as family_id", "-o", "s.jsonl")
    assert [line["sample_id"] for line in read_lines(tmp_path / "s.jsonl")] == ["c2", "c3"]
    size = sum((tmp_path / f"source/c{number}.npz").stat().st_size for number in (2, 3))
    assert f"to transfer: {size:,} bytes" in run("fetch", "lake", "s.jsonl", "--dry-run")
    assert "snapshot 2" in run("fetch", "lake", "s.jsonl", "--mode", "student")
    assert "nothing" in run("fetch", "lake", "s.jsonl", "--mode", "student")
    ready = "select sample_id, stream from assets where status = 'ready' order by 1"
    assert run("sql", "lake", ready, "--format", "csv") == "sample_id,stream\nc2,rgb\nc3,rgb\n"
    assert "rgb" in run("info", "lake")


def test_commands_take_a_query_or_a_file_of_any_name(run, tmp_path):
    run("ingest", "source", "lake", "--recipe", "recipe.toml", "--catalog-only")
    query = "from clips where family_id = 'f1'" + " " * 300  # too long for a file's name
    assert "fetched 2 clips" in run("fetch", "lake", query)
    run("select", "lake", query, "-o", "chosen.txt")
    run("drop", "lake", "from clips where sample_id = 'c3'")
    for folder, selection in [("by query", query), ("by file", "chosen.txt")]:
        run("export", "lake", selection, "--to", "npz", "-o", folder, "--snapshot", "2")
        assert sorted(file.stem[-2:] for file in (tmp_path / folder).glob("*.npz")) == ["c2", "c3"]
        assert "2 clips" in run("show", "lake", selection, "--snapshot", "2")
    assert "absent.jsonl" in run("show", "lake", "absent.jsonl", status=2)


def test_a_drafted_recipe_can_be_passed_back(run, tmp_path):
    (tmp_path / "draft.toml").write_text(run("inspect", "source"))
    run("ingest", "source", "lake", "--recipe", "draft.toml")
    assert "48" in run("sql", "lake", "select count(*) from frames")


def test_formats_keep_text_as_text(run):
    run("ingest", "source", "lake", "--recipe", "recipe.toml")
    query = (
        """select '=1+1' as "@a", -2 as b, '-3' as c, 'x,"y"' as d, [{'k': 1}] as e, null as f"""
    )
    rows = list(csv.reader(io.StringIO(run("sql", "lake", query, "--format", "csv"))))
    assert rows == [["'@a", *"bcdef"], ["'=1+1", "-2", "-3", 'x,"y"', '[{"k":1}]', ""]]
    line = json.loads(run("sql", "lake", query, "--format", "jsonl"))
    assert line == {"@a": "=1+1", "b": -2, "c": "-3", "d": 'x,"y"', "e": [{"k": 1}], "f": None}
    line = json.loads(run("sql", "lake", "select map {'k': 'x'::blob} as m", "--format", "jsonl"))
    assert line == {"m": [{"key": "k", "value": "eA=="}]}
    assert "\x1b" not in run("sql", "lake", "select chr(27) || '[2J'")


def test_results_stream(run):
    run("ingest", "source", "lake", "--recipe", "recipe.toml")
    many = "select i from range(120_000) t(i)"
    assert run("sql", "lake", many, "--format", "csv").split() == ["i", *map(str, range(120_000))]
    assert run("sql", "lake", many, "--format", "jsonl").count("\n") == 120_000
    endless = run("sql", "lake", "from range(1_000_000_000_000)")
    assert "199" in endless and "the first 200 rows" in endless
    assert run("sql", "lake", "from range(200)").endswith("\n200 rows\n")
    assert run("sql", "lake", f"{many} where i < 0", "--format", "csv") == "i\n"
    late = "select if(i < 2_000_000, i, error('late')) from range(3_000_000) t(i)"
    assert "error: " in run("sql", "lake", late, "--format", "csv", status=2)


def test_errors_have_no_traceback(run):
    assert run("info", "nowhere", status=2).startswith("error: ")
    assert "nowhere" in run("ingest", "nowhere", "lake", status=2)
    run("ingest", "source", "lake", "--recipe", "recipe.toml")
    assert "UTF-8" in run("sql", "lake", "select '\udcff'", status=2)
    assert "VARCHAR" in run("sql", "lake", "select 1::bignum", "--format", "jsonl", status=2)


def test_output_that_cannot_be_written(run, monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    run("ingest", "source", "lake", "--recipe", "recipe.toml")
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", latin := io.TextIOWrapper(io.BytesIO(), "latin-1"))
        run("sql", "lake", "select 'é日'")
        assert b"\xe9?" in latin.buffer.getvalue()
        patch.setattr("sys.stdout", io.TextIOWrapper(FullDisk()))
        assert "No space" in run("sql", "lake", "from clips", "--format", "csv", status=2)
