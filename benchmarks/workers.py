"""Processes that compile side by side, and then take turns to be timed."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import SimpleQueue

SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork


def in_parallel(function, items, count):
    with ProcessPoolExecutor(count, SPAWN) as pool:
        return list(pool.map(function, items))


class Workers(ExitStack):
    """An item stays with the process that prepared it, since torch.compile is slow even to reload."""

    def __init__(self, count):
        super().__init__()
        self.count, self.idle, self.owners = count, SimpleQueue(), {}
        for _ in range(count):
            self.idle.put(self.enter_context(ProcessPoolExecutor(1, SPAWN)))

    def assign(self, prepare, items):
        """An item that fails here still has an owner, and can fail again by itself. One worker has nothing to gain."""

        def prepare_one(item):
            self.owners[item] = self.idle.get()
            if self.count > 1:
                with suppress(Exception):
                    self.call(item, prepare, item)
            self.idle.put(self.owners[item])

        with ThreadPoolExecutor(self.count) as threads:
            list(threads.map(prepare_one, items))

    def call(self, item, function, *arguments):
        return self.owners[item].submit(function, *arguments).result()
