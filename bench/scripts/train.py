"""The peers' DDP job, with a backstay.Job in place of their checkpoints."""

import sys

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import backstay
from bench.peers.trainer import Trainer
from bench.presets import MODELS

dist.init_process_group("gloo")
trainer = Trainer(MODELS[sys.argv[1]])
model = DistributedDataParallel(trainer.model, init_sync=False, gradient_as_bucket_view=True)
job = backstay.Job(model=model, optimizer=trainer.optimizer)
for step in job.steps(10**9):
    trainer.step(trainer.batch(step).chunk(dist.get_world_size())[dist.get_rank()], model)
