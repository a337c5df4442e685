"""ddp.py EPOCHS CRASH_AT: data-parallel regression over gloo, with a checkpoint after each epoch."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

epochs, crash_at = int(sys.argv[1]), int(sys.argv[2])
checkpoint = Path(os.environ["KFLUA_WORKSPACE"], "checkpoint.pt")
dist.init_process_group("gloo", init_method="env://")
rank = dist.get_rank()

torch.manual_seed(rank)  # each rank has data of its own
inputs = torch.randn(256, 3)
targets = inputs @ torch.tensor([[2.0], [-1.0], [0.5]]) + 0.05 * torch.randn(256, 1)
linear = torch.nn.Linear(3, 1)
state = torch.load(checkpoint) if checkpoint.exists() else {"epoch": 0, "losses": [], "model": linear.state_dict()}
linear.load_state_dict(state["model"])
model = torch.nn.parallel.DistributedDataParallel(linear)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for epoch in range(state["epoch"], epochs):
    if rank == 1 and epoch == crash_at and os.environ["KFLUA_ATTEMPT"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
        os._exit(137)  # a container's first process cannot signal itself
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    state["losses"].append(loss.item())
    if rank == 0:
        torch.save({"epoch": epoch + 1, "losses": state["losses"], "model": linear.state_dict()}, f"{checkpoint}.new")
        os.replace(f"{checkpoint}.new", checkpoint)
    if rank == 0 and epoch % 10 == 9:
        print(f"epoch={epoch + 1} loss={loss.item():.5f}")

weights = [torch.zeros_like(linear.weight) for _ in range(dist.get_world_size())]
dist.all_gather(weights, linear.weight.detach())
outputs = {
    "began_at_epoch": state["epoch"],
    "first_loss": state["losses"][0],
    "last_loss": state["losses"][-1],
    "weights": [each.flatten().tolist() for each in weights],
}
Path(os.environ["KFLUA_OUTPUT"]).write_text(json.dumps(outputs))
dist.barrier()
sys.stdout.flush()
os._exit(0)  # gloo's threads can abort the interpreter's own shutdown, as they do in PyTorch 1.13
