"""Fully sharded training. A checkpoint loads on any number of ranks.

backstay run --simulate-nodes 2 --nproc-per-node 2 --inject node_lost@step=20 examples/fsdp2.py
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import backstay

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

torch.manual_seed(0)
blocks = [nn.TransformerEncoderLayer(66, 3, 130, batch_first=True) for _ in range(2)]
model = nn.Sequential(*blocks, nn.Linear(66, 1)).to(device)
for module in (*blocks, model):
    fully_shard(module)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
torch.manual_seed(1 + dist.get_rank())

job = backstay.Job(model=model, optimizer=optimizer)
for step in job.steps(steps):
    inputs = torch.randn(4, 8, 66, device=device)
    loss = (model(inputs) - inputs.sin().mean(2, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.5f}")
dist.destroy_process_group()
