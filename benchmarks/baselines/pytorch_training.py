"""Prints the seconds per epoch, with validation, of eager PyTorch with fused Adam.

Argument: a `NetworkSpec` as JSON.
"""

import json
import statistics
import sys
import time

import torch
from torch import nn

# TensorFlow flushes denormals too. Adam's moment estimates for dead units decay into that range.
torch.set_flush_denormal(True)
network = json.loads(sys.argv[1])
row_count, batch_size, shape = network["row_count"], network["batch_size"], network["shape"]
torch.set_default_device(device := "cuda" if network["device"] == "gpu" else "cpu")
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
layers: list[nn.Module] = []
for filters in network["filters"]:
    layers += [nn.LazyConv2d(filters, 3), nn.ReLU(), nn.MaxPool2d(2)]
layers.append(nn.Flatten())
for units in network["units"]:
    layers += [nn.LazyLinear(units), nn.ReLU()]
model = nn.Sequential(*layers, nn.LazyLinear(2))
x = torch.rand(row_count + row_count // 4, *shape[::-1])
y = torch.randint(2, (row_count + row_count // 4,))
model(x[:2])
if network["filters"]:
    model, x = (item.to(memory_format=torch.channels_last) for item in (model, x))
optimizer, loss = torch.optim.Adam(model.parameters(), fused=True), nn.CrossEntropyLoss()
torch.set_default_device(None)  # A default device slows every call.
durations = []
for _ in range(network["epochs"]):
    start_time = time.perf_counter()
    for indices in torch.randperm(row_count, device=device).split(batch_size):
        optimizer.zero_grad()
        loss(model(x[indices]), y[indices]).backward()
        optimizer.step()
    with torch.no_grad():
        validation_loss = sum(
            loss(model(x_batch), y_batch)
            for x_batch, y_batch in zip(
                x[row_count:].split(512), y[row_count:].split(512), strict=True
            )
        )
    float(validation_loss)  # Waits for a GPU.
    durations.append(time.perf_counter() - start_time)
print(statistics.median(durations[1:]))
