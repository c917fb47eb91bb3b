"""Trains a little with two streams and an emptied cache, and tells the allocator's own peaks."""

import torch
from telling import tell

model = torch.nn.Sequential(*(torch.nn.Linear(1000, 1000) for _ in range(4))).cuda()
optimizer, side = torch.optim.Adam(model.parameters()), torch.cuda.Stream()
for rows in (100, 5000, 33, 2500):
    inputs = torch.randn(rows, 1000, device="cuda")
    inputs.record_stream(side)
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    torch.cuda.empty_cache()
torch.cuda.synchronize()
stats = torch.cuda.memory_stats()
tell(allocated=stats["requested_bytes.all.peak"], reserved=stats["reserved_bytes.all.peak"])
