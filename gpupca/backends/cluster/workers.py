"""What the planner knows of the cluster."""

import os
from dataclasses import replace

from gpupca.backends.base import Hardware
from gpupca.sources.dask import active_client

# Computing a chunk means reading, decoding or making it, far slower than a read of memory.
THREAD_READ_RATE = 5e8
PASS_SECONDS = 0.05  # building a graph, and the scheduler's round trips
RESULT_RATE = 2e8  # bytes a second of a result that every part sends and the tree adds up


def describe(name: str, client: Hardware) -> Hardware:
    """The workers' cores are taken to be like the client's, where the factorisations run."""
    cores = os.cpu_count() or 1
    # Each running task holds a result, and so does the client.
    threads, free = cores, client.free_bytes // max(2, cores // 4)
    if (cluster := active_client()) is not None:
        workers = cluster.scheduler_info()["workers"].values()
        threads = sum(worker["nthreads"] for worker in workers) or cores
        limits = [one["memory_limit"] // one["nthreads"] for one in workers if one["memory_limit"]]
        free = min([client.free_bytes, *limits])
    return replace(
        client,
        backend=name,
        free_bytes=free,
        rates={name: rate * threads / cores for name, rate in client.rates.items()},
        upload_rate=THREAD_READ_RATE * threads,
        keeps_data=False,
        step_reads=1.5,  # 2 where the chunks lie across the long side, else 1
        pass_latency=PASS_SECONDS,
        result_rate=RESULT_RATE,
        reduced_step_reads=None,
    )
