"""One rank of a two-process run: python -m torch.distributed.run ... ranks.py STACK LAKE FOLDER

It writes, for each scenario, the items that this rank trained on, or the error that it met.
"""

import json
import logging
import sys
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as distributed
from torch.utils.data import DataLoader

import cliplake

STACK, LAKE, FOLDER = sys.argv[1:]
windows = cliplake.open(LAKE).select().windows(5)[:32]
dataset = windows.dataset(allow_future_inputs=True)
results = {}


def items_of(batch):
    clip, frame, _ = batch["rgb"][:, 0, 0, 0].long().T
    return (16 * clip + frame).tolist()


def record(name, run):
    try:
        results[name] = run()
    except cliplake.UsageError as error:
        results[name] = str(error)


def make_loader(sampler, workers=0, kind=DataLoader, batch_size=4, **options):
    context = "fork" if workers else None
    options |= {"num_workers": workers, "multiprocessing_context": context}
    return kind(dataset, batch_size, sampler=sampler, **options)


def with_torch():
    made_early = windows.epoch()
    distributed.init_process_group("gloo")

    def run(workers):
        sampler, seen = windows.epoch(), []
        for epoch, stop in enumerate([None, 2]):
            sampler.set_epoch(epoch)
            seen += map(items_of, islice(make_loader(sampler, workers), stop))
        resumed = windows.epoch()
        resumed.load_state_dict(sampler.state_dict())
        for epoch in range(resumed.epoch, 3):
            resumed.set_epoch(epoch)
            seen += map(items_of, make_loader(resumed, workers))
        return seen

    record("resumed", partial(run, 0))
    record("resumed with workers", partial(run, 2))
    record("made early", lambda: list(made_early))
    record("alone", lambda: list(windows.epoch(world_size=1)))
    record("evaluation", lambda: list(windows[:5].epoch(shuffle=False)))


def with_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration

    def start(workers=0, *, stateful=False, register=True, dealing=None, **ranks):
        configuration = DataLoaderConfiguration(use_stateful_dataloader=stateful, **dealing or {})
        accelerator = Accelerator(cpu=True, dataloader_config=configuration)
        sampler = windows.epoch(**ranks)
        if register:
            accelerator.register_for_checkpointing(sampler)
        loader = make_loader(sampler, workers, batch_size=8 if configuration.split_batches else 4)
        return accelerator, sampler, accelerator.prepare(loader)

    def run(steps, passes_left, *, sets_epoch=False, **options):
        accelerator, sampler, loader = start(**options)
        seen = [*map(items_of, loader), *map(items_of, islice(loader, steps))]
        accelerator.save_state(FOLDER)
        accelerator.wait_for_everyone()
        accelerator, sampler, loader = start(**options)
        accelerator.load_state(FOLDER)
        accelerator.wait_for_everyone()
        for epoch in range(3 - passes_left, 3):
            if sets_epoch:
                sampler.set_epoch(epoch)
            seen += map(items_of, loader)
        for file in Path(FOLDER).glob("custom_checkpoint*"):
            file.unlink(missing_ok=True)
        accelerator.wait_for_everyone()
        return seen

    def by_position(**dealing):
        _, sampler, loader = start(register=False, dealing=dealing)
        seen = [*map(items_of, loader), *map(items_of, islice(loader, 2))]
        _, sampler, loader = start(register=False, dealing=dealing)
        sampler.set_epoch(1, position=16)
        return [*seen, *map(items_of, loader), *map(items_of, loader)]

    def by_skipping(position=None):
        accelerator, sampler, loader = start(register=False)
        seen = [*map(items_of, loader), *map(items_of, islice(loader, 2))]
        accelerator, sampler, loader = start(register=False)
        sampler.set_epoch(1, position)
        rest = accelerator.skip_first_batches(loader, 2)
        return [*seen, *map(items_of, rest), *map(items_of, loader)]

    def uneven(sampler, **options):
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(DataLoader(range(13), 4, sampler=sampler, **options))
        return torch.cat([accelerator.gather_for_metrics(batch) for batch in loader]).tolist()

    rank = Accelerator(cpu=True).process_index
    record("resumed", partial(run, 2, 2))
    record("resumed with workers", partial(run, 3, 2, workers=2))
    record("resumed with ranks", partial(run, 1, 2, rank=rank, world_size=2))
    record("resumed after an epoch", partial(run, None, 1))
    record("resumed in a loop that sets epochs", partial(run, 4, 2, sets_epoch=True))
    record("resumed with a stateful loader", partial(run, 2, 2, stateful=True))
    unregistered = {"stateful": True, "register": False}
    record("resumed by the loader", partial(run, 2, 2, sets_epoch=True, **unregistered))
    record("resumed by position", by_position)
    record("resumed with split batches", partial(run, 2, 2, dealing={"split_batches": True}))
    record("resumed with dispatched batches", partial(by_position, dispatch_batches=True))
    record("resumed by skipping", by_skipping)
    record("epoch unknown", partial(run, 2, 2, **unregistered))
    record("skipped twice", partial(by_skipping, 16))
    record("uneven", partial(uneven, windows[:13].epoch()))
    record("uneven, dropped", partial(uneven, windows[:13].epoch(), drop_last=True))
    record("evaluation", partial(uneven, windows[:13].epoch(shuffle=False)))


def with_lightning():
    import lightning
    from torchdata.stateful_dataloader import StatefulDataLoader

    logging.disable(logging.INFO)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.seen = []

        def training_step(self, batch):
            self.seen.append(items_of(batch))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    class Save(lightning.pytorch.callbacks.Checkpoint):
        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint(f"{FOLDER}/step {trainer.global_step}")

        def on_train_epoch_end(self, trainer, _):
            trainer.save_checkpoint(f"{FOLDER}/end {trainer.global_step}")

    def fit(loader, checkpoint=None, **length):
        model = Model()
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, callbacks=[Save()], **length, **quiet
        )
        trainer.fit(model, loader, ckpt_path=checkpoint and f"{FOLDER}/{checkpoint}")
        return model.seen

    def run(when, step, workers=0, kind=StatefulDataLoader, ranks=None, **options):
        first, second = (make_loader(windows.epoch(**ranks or {}), workers, kind) for _ in range(2))
        options = options or {"max_steps": 12}
        return fit(first, max_steps=step) + fit(second, f"{when} {step}", **options)

    def by_position():
        sampler = windows.epoch()
        sampler.set_epoch(1, position=16)
        return fit(make_loader(windows.epoch()), max_steps=6) + fit(
            make_loader(sampler), max_steps=6
        )

    def with_smaller_batches(kind, **length):
        seen = fit(make_loader(windows.epoch(), 0, kind), max_epochs=2)
        halves = fit(kind(dataset, 2, sampler=windows.epoch()), "end 8", **length)
        return seen + [halves[at] + halves[at + 1] for at in range(0, len(halves), 2)]

    def with_fabric():
        fabric, sampler = lightning.Fabric(accelerator="cpu", devices=2), windows.epoch()
        fabric.launch()
        loader = fabric.setup_dataloaders(make_loader(sampler))
        seen = [*map(items_of, loader), *map(items_of, islice(loader, 3))]
        loader = fabric.setup_dataloaders(make_loader(resumed := windows.epoch()))
        resumed.load_state_dict(sampler.state_dict())
        return [*seen, *map(items_of, loader), *map(items_of, loader)]

    for when, step, workers in [("step", 6, 1), ("step", 8, 0), ("end", 8, 0), ("end", 6, 0)]:
        record(f"resumed at {when} {step}", partial(run, when, step, workers))
    record("resumed after an epoch", partial(run, "end", 4, 1, DataLoader, max_epochs=3))
    record("place unknown", partial(run, "step", 6, 0, DataLoader))
    ranks = {"rank": distributed.get_rank(), "world_size": 2}
    record("resumed with ranks", partial(run, "step", 5, ranks=ranks))
    record("resumed by position", by_position)
    record("resumed on the last step", partial(run, "step", 8, 1, max_epochs=3))
    record("resumed smaller", partial(with_smaller_batches, DataLoader, max_epochs=3))
    record(
        "resumed smaller, by steps", partial(with_smaller_batches, StatefulDataLoader, max_steps=16)
    )
    record("resumed by Fabric", with_fabric)
    wrap = lightning.fabric.utilities.distributed.DistributedSamplerWrapper
    record("wrapped", lambda: list(wrap(windows.epoch(), shuffle=False)))


{"torch": with_torch, "accelerate": with_accelerate, "lightning": with_lightning}[STACK]()
Path(FOLDER, f"{distributed.get_rank()}.json").write_text(json.dumps(results))
distributed.destroy_process_group()
