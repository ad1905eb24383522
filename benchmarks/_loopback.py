"""A real Dask scheduler and worker processes, on loopback alone and with no dashboard."""

import asyncio
import logging
import multiprocessing
from contextlib import contextmanager
from functools import partial

from distributed import Client, Scheduler, Worker

LOCAL = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def _serve(server, started):
    async def serve():
        async with server() as running:
            started.put(running.address)
            await running.finished()

    logging.getLogger("distributed").setLevel(logging.ERROR)
    asyncio.run(serve())


class Loopback:
    def __init__(self):
        self.processes = []

    def start(self, server):
        """The new process and the address it listens on. Like those of `dask worker`, it is a daemon."""
        context = multiprocessing.get_context("spawn")
        started = context.Queue()
        self.processes.append(context.Process(target=_serve, args=(server, started), daemon=True))
        self.processes[-1].start()
        return self.processes[-1], started.get(timeout=120)

    def add_worker(self):
        return self.start(partial(Worker, self.address, nthreads=1, memory_limit=0, **LOCAL))[0]


@contextmanager
def loopback_cluster(workers, **options):
    cluster = Loopback()
    try:
        cluster.scheduler, cluster.address = cluster.start(partial(Scheduler, port=0, **LOCAL, **options))
        cluster.workers = [cluster.add_worker() for _ in range(workers)]
        with Client(cluster.address, set_as_default=False, timeout=5) as cluster.client:
            yield cluster
    finally:
        for process in reversed(cluster.processes):
            process.kill()
            process.join()
