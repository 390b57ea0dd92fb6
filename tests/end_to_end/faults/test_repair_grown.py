import numpy as np
import pytest

import cliplake

BANKS = {"files": ["clips.csv"], "bank_id": "name", "applies_to": "clip.name = bank.name"}
RECIPE = {
    "clips": {"files": ["clips.csv"], "sample_id": "name"},
    "streams": {"rgb": {"path": "name || '.npz'", "key": "rgb"}},
    "futures": [BANKS | {"streams": {"rgb": {"path": "name || '.npz'", "key": "draws"}}}],
}


@pytest.mark.parametrize("table", ["clips", "banks"])
def test_a_list_is_rebuilt_after_the_source_grew_at_its_front(tmp_path, table):
    source, lake = tmp_path / "source", tmp_path / "lake"
    source.mkdir()
    for value, name in enumerate("abc"):
        rgb = np.full((4, 8, 8, 3), value, np.uint8)
        np.savez(source / f"{name}.npz", rgb=rgb, draws=np.stack([rgb, rgb]))
    for names in ("bc", "abc"):
        (source / "clips.csv").write_text("\n".join(["name", *names]))
        cliplake.ingest(source, lake, RECIPE)
    tables = set(cliplake.open(lake)._engine.catalog.snapshot.tables)
    for file in (lake / "tables").glob(f"{table}-*"):
        file.unlink()
    assert len(cliplake.verify(lake, repair=True))
    assert set(cliplake.open(lake)._engine.catalog.snapshot.tables) == tables
    clips = cliplake.open(lake).select()
    assert clips.table["sample_id"].to_list() == ["b", "c", "a"]
    assert clips["rgb"][:, 0, 0, 0, 0].read().tolist() == [1, 2, 0]
    assert clips.futures["rgb"][:, 0, 0, 0, 0, 0].read().tolist() == [1, 2, 0]
