"""Runs every case of sharded_cases.py on four gloo processes, and writes what failed on each as JSON.

They are forked from this one, so torch is imported once. Meshes of two and three leave the other ranks out.
"""

import datetime
import json
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

import sharded_cases
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh

RANKS = 4
MESHES = {"two": [0, 1], "three": [1, 2, 3], "square": [[0, 1], [2, 3]]}


def run(rank, folder):
    patience = datetime.timedelta(seconds=90)
    dist.init_process_group("gloo", f"file://{folder}/meeting", patience, RANKS, rank)
    meshes = {name: DeviceMesh("cpu", ranks) for name, ranks in MESHES.items()}
    outcomes = {}
    for name, (mesh, case) in sharded_cases.CASES.items():
        if meshes[mesh].get_coordinate() is not None:
            try:
                outcomes[name] = case(meshes[mesh])
            except Exception:
                outcomes[name] = traceback.format_exc()
                break  # The others may be waiting for a message. They see the connection close.
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    if not any(outcomes.values()):
        dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    sharded_cases.warm_up()
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run, args=(rank, Path(sys.argv[1]))) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
