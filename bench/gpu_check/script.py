"""A script for the check's `python` part. One weight changes while its copy is under way."""

import os
import sys

import torch
from torch import nn

import backstay

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
with torch.device(sys.argv[1]):
    model = nn.Sequential(nn.Linear(2048, 2048), nn.BatchNorm1d(2048), nn.Dropout())
    model.extend(nn.Linear(2048, 2048) for _ in range(3))
optimizer = torch.optim.AdamW(model.parameters())

job = backstay.Job(model=model, optimizer=optimizer)
for _ in job.steps(20):
    model.get_parameter("5.weight").data.mul_(0.99)
    optimizer.zero_grad()
    model(torch.randn(64, 2048, device=sys.argv[1])).square().mean().backward()
    optimizer.step()
