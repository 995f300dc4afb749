"""pytorch.py LAYERS MEETING: the ranks of an MPI launch save a sharded model with PyTorch's distributed checkpoint."""

import importlib
import os
import sys

torch, checkpoint, tensor = map(
    importlib.import_module, ("torch", "torch.distributed.checkpoint", "torch.distributed.tensor")
)
rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=ranks)
torch.manual_seed(rank)
mesh, state = tensor.init_device_mesh("cpu", (ranks,)), {}
for layer in range(int(sys.argv[1])):
    for name, shape in {"weight": (256, 1024), "bias": (256,)}.items():
        state[f"{layer}.{name}"] = tensor.DTensor.from_local(torch.rand(shape), mesh, [tensor.Shard(0)])
checkpoint.save(state, checkpoint_id=".")
torch.distributed.barrier()
# Gloo's threads sometimes abort the interpreter as it ends, with or without Shunt.
os._exit(0)
