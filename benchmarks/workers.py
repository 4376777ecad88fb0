"""Processes that compile side by side, and then take turns to be timed."""

import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from queue import SimpleQueue

SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


def in_parallel(function, items, count):
    with ProcessPoolExecutor(count, SPAWN) as pool:
        return list(pool.map(function, items))


class Workers:
    """An item stays with the process that prepared it, since torch.compile is slow even to reload."""

    def __init__(self, count):
        self.count, self.idle, self.owners = count, SimpleQueue(), {}
        self.processes = [ProcessPoolExecutor(1, SPAWN) for _ in range(count)]
        for number in range(count):
            self.idle.put(number)

    def close(self):
        for process in self.processes:
            process.shutdown()

    def assign(self, prepare, items):
        """An item that fails here still has an owner, and can fail again by itself. One worker has nothing to gain."""

        def prepare_one(item):
            self.owners[item] = self.idle.get()
            try:
                if self.count > 1:
                    self.call(item, prepare, item)
            except Exception:
                traceback.print_exc()
            self.idle.put(self.owners[item])

        with ThreadPoolExecutor(self.count) as threads:
            list(threads.map(prepare_one, items))

    def call(self, item, function, *arguments):
        """A process that fails is replaced, since a fault on a GPU would fail all its later work too."""
        owner = self.owners[item]
        try:
            return self.processes[owner].submit(function, *arguments).result()
        except Exception:
            self.processes[owner].shutdown()
            self.processes[owner] = ProcessPoolExecutor(1, SPAWN)
            raise
