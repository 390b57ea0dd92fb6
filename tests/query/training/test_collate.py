"""A stock DataLoader gets each batch without a copy, and whatever users put around it works."""

import copy
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cliplake.query.training import collate as lending
from tests.query.training.lakes import make_lake, video

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
    pytest.mark.filterwarnings("ignore:'pin_memory' argument is set"),
]
CLIPS = 24
RGB = np.stack([video(clip, 4, 128) for clip in range(CLIPS)])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    rows, arrays = [{"task": "push"}] * CLIPS, [{"rgb": rgb} for rgb in RGB]
    return make_lake(tmp_path_factory.mktemp("large"), rows, arrays).select()


@pytest.fixture(params=[0, 1], ids=["no workers", "a worker"])
def load(request):
    workers = {"num_workers": 1, "multiprocessing_context": "fork"} if request.param else {}
    return lambda dataset, **options: torch.utils.data.DataLoader(dataset, 2, **workers, **options)


def with_address(batch):
    return batch | {"address": np.full(len(batch["rgb"]), batch["rgb"].ctypes.data)}


def test_the_tensor_is_the_memory_that_was_read(clips):
    for batch in torch.utils.data.DataLoader(clips.dataset(transform=with_address), 5):
        assert type(batch) is dict and batch["rgb"].data_ptr() == batch["address"][0]


def test_a_worker_uses_its_memory_again(clips):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "prefetch_factor": 1}
    loader = torch.utils.data.DataLoader(clips.dataset(transform=with_address), 2, **options)
    in_worker, here = zip(
        *((int(b["address"][0]), b["rgb"].data_ptr()) for b in loader), strict=True
    )
    assert len(set(in_worker)) == len(set(here)) <= 5
    gc.collect()
    assert not lending._mapped


def test_what_the_loop_holds_is_never_overwritten(clips, load):
    loader = load(clips.dataset(labels="task"), pin_memory=True)
    held = [batch["rgb"][1:].numpy() for n, batch in enumerate(loader) if n % 3 == 0]
    assert_array_equal(np.concatenate(held), RGB[1::6])
    batch = next(iter(loader))
    assert type(batch) is dict and batch["label_task"] == ["push", "push"]


def flipped(examples):
    return torch.utils.data.default_collate(examples[::-1])


def edited_before(examples):
    examples[1]["rgb"] = 255 - examples[1]["rgb"]
    return torch.utils.data.default_collate(examples)


def edited_after(examples):
    batch = torch.utils.data.default_collate(examples)
    again = torch.utils.data.default_collate(examples)
    again["rgb"] += 1
    return copy.deepcopy(batch) | {"rgb": batch["rgb"][:, :2]}


def by_hand(examples):
    return {"rgb": torch.stack([torch.as_tensor(example["rgb"]) for example in examples])}


@pytest.mark.parametrize(
    ("collate", "expected"),
    [
        (flipped, lambda rgb: rgb[::-1]),
        (edited_before, lambda rgb: np.stack([rgb[0], 255 - rgb[1]])),
        (edited_after, lambda rgb: rgb[:, :2]),
        (by_hand, lambda rgb: rgb),
    ],
)
def test_a_collate_function_of_ones_own(clips, load, collate, expected):
    batches = list(load(clips.dataset(), collate_fn=collate))
    for batch, rgb in zip(batches, RGB.reshape(-1, 2, *RGB.shape[1:]), strict=True):
        assert_array_equal(batch["rgb"], expected(rgb))


def test_examples_may_stay_a_list(clips, load):
    examples = [example for batch in load(clips.dataset(), collate_fn=list) for example in batch]
    assert_array_equal([example["rgb"] for example in examples], RGB)


def test_wrapped_and_transformed_datasets(clips, load):
    def as_floats(batch):
        return {"rgb": batch["rgb"].astype(np.float32), "tensor": torch.from_numpy(batch["rgb"])}

    dataset, data = clips.dataset(), torch.utils.data
    for wrapped, rows in [
        (data.Subset(dataset, [5, 3, 1]), [5, 3, 1]),
        (data.ConcatDataset([clips[:1].dataset(), clips[4:6].dataset()]), [0, 4, 5]),
        (data.StackDataset(rgb=range(CLIPS), own=dataset), None),
        (clips.dataset(transform=as_floats), slice(None)),
    ]:
        batches = [batch.get("own", batch) for batch in list(load(wrapped))]
        assert_array_equal(torch.cat([b["rgb"] for b in batches]), RGB[rows or slice(None)])
