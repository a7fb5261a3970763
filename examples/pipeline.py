"""Measures the loudness of batches of signals, overlapping copies with computing.

Each lane has its own stream and buffers, so one can upload while another computes.
"""

import argparse

import cupy as cp
import numpy as np


def pinned_empty(shape):
    count = int(np.prod(shape))
    memory = cp.cuda.alloc_pinned_memory(count * np.dtype(np.float32).itemsize)
    return np.frombuffer(memory, np.float32, count).reshape(shape)


class Lane:
    def __init__(self, signals, samples):
        self.stream = cp.cuda.Stream(non_blocking=True)
        self.done = cp.cuda.Event()
        self.host_batch = pinned_empty((signals, samples))
        self.host_loudness = pinned_empty((signals,))
        with self.stream:
            self.batch = cp.empty((signals, samples), dtype=cp.float32)

    def start(self, amplitude):
        # The last batch has been collected, so no copy is still reading this buffer.
        self.host_batch[:, 0::2] = amplitude
        self.host_batch[:, 1::2] = -amplitude
        with self.stream:
            self.batch.set(self.host_batch, stream=self.stream)
            loudness = cp.sqrt((self.batch * self.batch).mean(axis=1))
            loudness.get(stream=self.stream, out=self.host_loudness, blocking=False)
            self.done.record(self.stream)

    def collect(self):
        self.done.synchronize()
        return float(self.host_loudness.mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=12)
    parser.add_argument("--signals", type=int, default=256)
    parser.add_argument("--samples", type=int, default=8192)
    options = parser.parse_args()
    idle = [Lane(options.signals, options.samples) for _ in range(3)]
    busy, results = [], []
    for number in range(options.batches):
        if not idle:
            results.append(busy[0].collect())
            idle.append(busy.pop(0))
        busy.append(idle.pop())
        busy[-1].start(amplitude=number + 1)
    results += [lane.collect() for lane in busy]
    print("loudness:", " ".join(f"{result:.1f}" for result in results))


if __name__ == "__main__":
    main()
