"""Fits a linear model by gradient descent, with half of the rows on each of two GPUs."""

import argparse
import sys

import cupy as cp


def make_shard(device, rows, features):
    """Rows for which every true weight is 2."""
    with cp.cuda.Device(device):
        cp.random.seed(device)
        inputs = cp.random.standard_normal((rows, features), dtype=cp.float32)
        return inputs, 2 * inputs.sum(axis=1)


def gradient(shard, weights):
    inputs, targets = shard
    with inputs.device:
        return inputs.T @ (inputs @ weights - targets) / len(inputs)


def send(array, device):
    """A copy on another GPU. Both waits are needed: the two GPUs' streams are not ordered."""
    array.device.synchronize()
    with cp.cuda.Device(device) as target:
        copy = cp.empty_like(array)
        copy.data.copy_from_device_async(array.data, array.nbytes)
        target.synchronize()
    return copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help="on each GPU")
    parser.add_argument("--features", type=int, default=512)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    if cp.cuda.runtime.getDeviceCount() < 2:
        sys.exit("this program needs two GPUs")
    shards = [make_shard(device, options.rows, options.features) for device in (0, 1)]
    weights = cp.zeros(options.features, dtype=cp.float32)
    for _ in range(options.steps):
        remote = gradient(shards[1], send(weights, 1))
        local = gradient(shards[0], weights)
        weights -= 0.25 * (local + send(remote, 0))
    print(f"mean weight {float(weights.mean()):.3f}")


if __name__ == "__main__":
    main()
