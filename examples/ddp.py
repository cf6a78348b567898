"""Data-parallel training that survives faults. Three lines are Backstay's.

backstay run --nproc-per-node 4 --inject rank_killed@step=20 examples/ddp.py
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import backstay

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

torch.manual_seed(dist.get_rank())
layers = [nn.Linear(64, 1024), nn.GELU(), nn.Dropout(0.1), nn.Linear(1024, 512), nn.Linear(512, 1)]
model = DistributedDataParallel(nn.Sequential(*layers).to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=50)

job = backstay.Job(model=model, optimizer=optimizer, scheduler=scheduler)
for step in job.steps(steps):
    inputs = torch.randn(16, 64, device=device)
    loss = (model(inputs) - inputs.sin().mean(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.5f}")
dist.destroy_process_group()
