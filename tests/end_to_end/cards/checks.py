import json

import numpy as np


def assert_stream(lake, sample_id, stream, expected):
    """The clip's stream has exactly the expected dtype, shape and values."""
    selection = lake.select("select sample_id from clips where sample_id = ?", [sample_id])
    np.testing.assert_array_equal(selection[stream].read()[0], np.asarray(expected), strict=True)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
