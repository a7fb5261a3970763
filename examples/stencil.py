"""Steady heat flow in a square plate whose top edge is hot, by Jacobi iteration."""

import argparse

import cupy as cp


def solve(size, steps, check_every):
    plate = cp.zeros((size, size), dtype=cp.float32)
    plate[0, :] = 100
    updated = plate.copy()
    for step in range(1, steps + 1):
        neighbours = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        cp.multiply(neighbours, 0.25, out=updated[1:-1, 1:-1])
        plate, updated = updated, plate
        if step % check_every == 0:
            change = float(cp.abs(plate - updated).max())
            print(f"step {step}: largest change {change:.4f}")
    return plate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=16_384)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    plate = solve(options.size, options.steps, check_every=100)
    print(f"mean temperature {float(plate[1:-1, 1:-1].mean()):.2f}")


if __name__ == "__main__":
    main()
