"""One rank of a two-process run: python -m torch.distributed.run ... rank.py LAKE FOLDER"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as distributed

import cliplake

distributed.init_process_group("gloo")
rank, world_size = distributed.get_rank(), distributed.get_world_size()
selection = cliplake.open(sys.argv[1]).select()
sampler = selection.sampler(13, rank=rank, world_size=world_size)
loader = torch.utils.data.DataLoader(
    selection.dataset(), 2, sampler=sampler, num_workers=4, multiprocessing_context="fork"
)
steps = []
for batch in loader:
    clips = batch["rgb"][:, 0, 0, 0, 0].long()
    gathered = [torch.empty_like(clips) for _ in range(world_size)]
    distributed.all_gather(gathered, clips)
    steps += torch.stack(gathered, 1).flatten().tolist()
Path(sys.argv[2], f"{rank}.json").write_text(json.dumps(steps))
distributed.destroy_process_group()
