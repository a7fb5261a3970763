"""Random stream programs, judged again by an explicit graph and explicit sets of bytes."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest

import gpufake
import gpufake.cupy as cp
from gpufake.analysis.races import checker
from gpufake.cupy._core.elementwise import UncompiledKernel
from gpufake.machine import log

SHAPES = [(4, 32), (4, 32), (8, 16), (8, 32), (3, 128)]


@dataclass(frozen=True)
class Access:
    line: int
    stream: object
    array: int
    addresses: frozenset
    writes: bool


class Graph:
    """CUDA's ordering rules, with a node for each call and every ancestor spelt out."""

    def __init__(self):
        self.before = {}
        self.on_stream = {}
        self.complete = set()

    def enqueue(self, line, stream, also_after=None):
        device, kind, _ = stream
        parents = set() if also_after is None else {also_after}
        for other, lines in self.on_stream.items():
            kinds = {kind, other[1]}
            is_implicit = other[0] == device and "legacy" in kinds and "non-blocking" not in kinds
            if other == stream or is_implicit:
                parents.update(lines)
        self.before[line] = self.complete.union(parents, *(self.before[each] for each in parents))
        self.on_stream.setdefault(stream, []).append(line)

    def finish(self, lines):
        for line in lines:
            self.complete |= self.before[line] | {line}


def addresses_of(view):
    found = np.array(0, object)
    for size, stride in zip(view.shape, view.strides, strict=True):
        found = np.add.outer(found, np.arange(size).astype(object) * stride)
    bytes_ = np.add.outer(found, np.arange(view.itemsize).astype(object))
    return frozenset(view.data.ptr + offset for offset in bytes_.ravel())


class RandomProgram:
    """Runs each step as a line of its own, and tells the graph what it did."""

    def __init__(self, seed, devices):
        self.random = random.Random(seed)
        self.graph, self.accesses = Graph(), []
        self.lines, self.serial = itertools.count(1), itertools.count()
        self.devices = devices
        self.streams, self.arrays = {}, {}
        for device in range(devices):
            self.streams[device, "legacy", 0] = cp.cuda.Stream.null
            self.streams[device, "per-thread", 0] = cp.cuda.Stream.ptds
            for _ in range(self.random.choice([1, 3, 9])):
                self.add_stream(device)
        self.events, self.recorded = {}, {}

    def add_stream(self, device):
        kind = self.random.choice(["blocking", "non-blocking"])
        with cp.cuda.Device(device):
            stream = cp.cuda.Stream(non_blocking=kind == "non-blocking")
        self.streams[device, kind, next(self.serial)] = stream

    def execute(self, source, **names):
        line = next(self.lines)
        exec(compile("\n" * (line - 1) + source, "program.py", "exec"), {"cp": cp, **names})
        return line

    def run(self, steps):
        weights = {
            self.launch: 12, self.allocate: 2, self.free: 1.5, self.record: 4, self.wait: 5,
            self.finish_stream: 0.7, self.finish_event: 0.7, self.finish_device: 0.2,
            self.replace_stream: 0.5,
        }  # fmt: skip
        key = self.random.choice(list(self.streams))
        # Some programs stay on one stream for a long time, which has a path of its own.
        loyalty = self.random.choice([0, 0.5, 0.95])
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            if key not in self.streams or self.random.random() >= loyalty:
                key = self.random.choice(list(self.streams))
            with cp.cuda.Device(key[0]), self.streams[key]:
                step(key)

    def allocate(self, key):
        self.arrays[key[0], next(self.serial)] = cp.empty(self.random.choice(SHAPES), "f")

    def free(self, key):
        if self.arrays:
            del self.arrays[self.random.choice(list(self.arrays))]

    def view_of(self, array):
        if self.random.random() < 0.2:
            array = array.view(self.random.choice(["u1", "f8"]))
        if self.random.random() < 0.2:
            array = array.reshape(self.random.choice([(-1,), (2, 2, -1), (-1, 2), (4, -1)]))
        index = []
        for size in array.shape:
            start, step = self.random.randrange(size), self.random.choice([1, 1, 2, 3, 4])
            stop = self.random.choice([start, start + 1, start + 2, start + size // 2, size])
            index.append(slice(None) if self.random.random() < 0.4 else slice(start, stop, step))
        view = array[tuple(index)]
        view = view[::-1] if self.random.random() < 0.2 and view.size else view
        return view.T if self.random.random() < 0.2 else view

    def launch(self, key):
        names = [name for name in self.arrays if name[0] == key[0]]
        if not names:
            self.allocate(key)
            return
        name = self.random.choice(names)
        view, writes = self.view_of(self.arrays[name]), self.random.random() < 0.5
        if view.size:
            kernel = WRITE if writes else READ
            line = self.execute("kernel(view)", kernel=kernel, view=view)
            self.graph.enqueue(line, key)
            self.accesses.append(Access(line, key, name[1], addresses_of(view), writes))

    def event(self, device):
        name = device, self.random.randrange(3)
        with cp.cuda.Device(device):
            return name, self.events.setdefault(name, cp.cuda.Event())

    def record(self, key):
        name, event = self.event(key[0])
        self.recorded[name] = self.execute("event.record()", event=event)
        self.graph.enqueue(self.recorded[name], key)

    def wait(self, key):
        name, event = self.event(self.random.randrange(self.devices))
        line = self.execute("stream.wait_event(event)", stream=self.streams[key], event=event)
        if name in self.recorded:
            self.graph.enqueue(line, key, self.recorded[name])

    def finish(self, target):
        return self.execute(self.random.choice(["it.synchronize()", "it.done"]), it=target)

    def finish_stream(self, key):
        line = self.finish(self.streams[key])
        self.graph.enqueue(line, key)
        self.graph.finish([line])

    def finish_event(self, key):
        name, event = self.event(key[0])
        self.finish(event)
        self.graph.finish([self.recorded[name]] if name in self.recorded else [])

    def finish_device(self, key):
        cp.cuda.Device().synchronize()
        for stream, lines in self.graph.on_stream.items():
            self.graph.finish(lines if stream[0] == key[0] else [])

    def replace_stream(self, key):
        if key[1] in ("blocking", "non-blocking"):
            del self.streams[key]
            self.add_stream(key[0])

    def races(self):
        return [
            (first, second)
            for first, second in itertools.combinations(self.accesses, 2)
            if (first.writes or second.writes)
            and first.line not in self.graph.before[second.line]
            and not first.addresses.isdisjoint(second.addresses)
        ]


READ = UncompiledKernel("T x", "", "", "read", no_return=True)
WRITE = UncompiledKernel("", "T x", "x = 0", "write", no_return=True)


def check(seed, compiled):
    """Returns the kinds of race that the program has."""
    devices = 1 + seed % 2
    with gpufake.Machine(gpus=devices) as machine:
        machine._reporter.races.checker.compiled = compiled
        program = RandomProgram(seed, devices)
        program.run(program.random.choice([20, 60, 250]))
    races = program.races()
    expected = {
        ("race" if first.array == second.array else "reuse-race", first.line, second.line)
        for first, second in races
    }
    found = [each for each in machine.report().findings if "race" in each.kind]
    reported = {(each.kind, each.locations[0].line, each.locations[1].line) for each in found}
    assert reported <= expected, f"false alarm with seed {seed}"
    assert all(each.severity == "error" for each in found)

    # Reused memory is reported once for each array that gets it. Any other racing launch always is.
    victims, newcomers = set(), {}
    for first, second in races:
        if first.array == second.array:
            victims.add(second.line)
        else:
            newcomers[second.array] = min(second.line, newcomers.get(second.array, second.line))
    assert victims <= {line for kind, _, line in reported if kind == "race"}, f"miss, seed {seed}"
    assert set(newcomers.values()) <= {line for *_, line in reported}, f"miss with seed {seed}"
    return frozenset(kind for kind, *_ in expected)


@pytest.fixture(params=["roomy", "cramped"])
def tables(request, monkeypatch):
    """Cramped tables are compacted again and again, as they are in a long run."""
    if request.param == "cramped":
        monkeypatch.setattr(checker, "_LEAST_ROWS", 4)
        monkeypatch.setattr(checker, "_BATCH_WORDS", 1)
        monkeypatch.setattr(checker, "_LEAST_CATALOGUE", 40)
        monkeypatch.setattr(log, "CHUNK_SIZE", 5)


@pytest.mark.parametrize(("compiled", "seeds"), [(False, range(40)), (True, range(40, 160))])
def test_verdicts_match(tables, compiled, seeds):
    outcomes = {check(seed, compiled) for seed in seeds}
    assert {frozenset(), frozenset({"race"}), frozenset({"race", "reuse-race"})} <= outcomes
