import numpy as np
import pytest

import cliplake
from cliplake.errors import UnknownStreamError

STREAMS = {"rgb": {"path": "path"}}
BANKS = {"files": ["banks.csv"], "bank_id": "name", "applies_to": "clip.sample_id = bank.name"}
RECIPE = {
    "clips": {"files": ["clips.csv"]},
    "streams": STREAMS,
    "futures": [BANKS | {"streams": STREAMS}],
}


def test_a_bank_named_as_a_stream_is_that_of_the_clip(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "clips.csv").write_text("sample_id,path\na,clip.npy\nb,clip.npy\nc,clip.npy\n")
    (source / "banks.csv").write_text("name,path\nb,1.npy\nc,2.npy\n")
    np.save(source / "clip.npy", np.zeros((4, 8, 8, 3), np.uint8))
    for value in (1, 2):
        np.save(source / f"{value}.npy", np.full((2, 4, 8, 8, 3), value, np.uint8))
    clips = cliplake.ingest(source, tmp_path / "lake", RECIPE).select()
    mapped = clips[1:].map(lambda banks: banks[:, 0, 0, 0, 0, 0], "first", "futures/rgb")
    assert mapped["first"].read().tolist() == [1, 2]
    with pytest.raises(UnknownStreamError, match="no bank"):
        clips[0]["futures/rgb"]
