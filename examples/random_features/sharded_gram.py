"""A Gram matrix whose filters are shared out among processes. Only the seed is common to them.

Usage: torchrun --standalone --nproc-per-node 2 sharded_gram.py [OUT.npy]
"""

import os
import sys

import numpy as np
import torch
import torch.distributed as dist

import halotile as ht


def sharded_gram(bank: ht.RandomConv2d, images: torch.Tensor) -> torch.Tensor:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    own = slice(bank.width * rank // ranks, bank.width * (rank + 1) // ranks)
    gram = bank.gram(images, bias=1.0, pool=(10, 10), filters=own, progress=rank == 0)
    dist.all_reduce(gram)
    return gram


if __name__ == "__main__":
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
    dist.init_process_group("nccl" if has_gpus else "gloo")
    images = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0)).to(device)
    gram = sharded_gram(ht.RandomConv2d(3, 4097, seed=7), images)
    if dist.get_rank() == 0:
        print(gram)
        for path in sys.argv[1:2]:
            np.save(path, gram.cpu().numpy())
    dist.destroy_process_group()
