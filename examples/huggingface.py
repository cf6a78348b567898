"""A Transformers GPT-2, with tied embeddings and dropout, on a loader that keeps its place.

backstay run --nproc-per-node 4 --preload transformers.models.gpt2.modeling_gpt2 \\
    examples/huggingface.py
"""

import itertools
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import backstay

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(rank)
config = GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
model = DistributedDataParallel(GPT2LMHeadModel(config).to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

# It learns this file, as rows of 32 bytes.
rows = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, 32, 8)
# With a generator of its own, opening the loader draws nothing from the one that dropout uses.
loader = StatefulDataLoader(rows[rank::ranks], batch_size=4, generator=torch.Generator())

job = backstay.Job(model=model, optimizer=optimizer, loader=loader)
batches = itertools.chain.from_iterable(itertools.repeat(loader))
for step in job.steps(steps):
    tokens = next(batches).to(device)
    loss = model(input_ids=tokens, labels=tokens).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0 and rank == 0:
        print(f"step {step}: loss {loss.item():.4f}")
dist.destroy_process_group()
