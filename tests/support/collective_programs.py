"""Random programs of collectives, and a checker that tries every order of their steps."""

from typing import NamedTuple

COLLECTIVES = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "barrier")


class Step(NamedTuple):
    members: tuple[int, ...]
    operation: str
    size: int = 1
    dtype: str = "int64"
    #: The root of a broadcast, or the other side of a send or a receive.
    other: int | None = None


def groups_of(random, ranks):
    some = (sorted(random.sample(range(ranks), random.randint(2, ranks))) for _ in range(3))
    return sorted({tuple(range(ranks)), *map(tuple, some)})


def correct_program(random, ranks, groups, length):
    """A list of steps for each rank. They all follow one order, so none waits for ever."""
    program = [[] for _ in range(ranks)]
    for _ in range(length):
        members, operation = random.choice(groups), random.choice((*COLLECTIVES, "send"))
        step = Step(members, operation, random.randint(1, 4), random.choice(("int64", "float32")))
        if operation == "send":
            one, other = random.sample(members, 2)
            program[one].append(step._replace(other=other))
            program[other].append(step._replace(operation="recv", other=one))
            continue
        if operation == "barrier":
            step = Step(members, operation)
        elif operation == "broadcast":
            step = step._replace(other=random.choice(members))
        for rank in members:
            program[rank].append(step)
    return program


def damage(random, program):
    """A change to one rank's steps, which may or may not do harm."""
    steps = random.choice(program)
    if not steps:
        return
    at, other = random.randrange(len(steps)), random.randrange(len(steps))
    step, kind = steps[at], random.choice(("drop", "swap", "swap", "size", "dtype", "root"))
    if kind == "drop":
        del steps[at]
    elif kind == "swap":
        steps[at], steps[other] = steps[other], step
    elif kind == "root" and step.operation == "broadcast":
        steps[at] = step._replace(other=random.choice(step.members))
    elif kind != "root" and step.operation != "barrier":
        steps[at] = step._replace(**{kind: {"size": step.size + 1, "dtype": "int32"}[kind]})


def verdict(program):
    """Every call blocks. All orders have to end alike: "ok", "hang" or "collective-mismatch"."""
    seen, waiting, verdicts = set(), [(0,) * len(program)], set()
    while waiting:
        if (state := waiting.pop()) in seen:
            continue
        seen.add(state)
        now = {r: steps[state[r]] for r, steps in enumerate(program) if state[r] < len(steps)}
        together = {_with(rank, now) for rank in now}
        differing = {each for each in together if len({_terms(now[r]) for r in each}) > 1}
        ready = [
            each
            for each in together - differing
            if len(each) == (2 if _is_between_two(now[each[0]]) else len(now[each[0]].members))
        ]
        waiting += (tuple(at + (r in each) for r, at in enumerate(state)) for each in ready)
        if not ready:
            verdicts.add("collective-mismatch" if differing else "hang" if now else "ok")
    (only,) = verdicts
    return only


def _is_between_two(step):
    return step.operation in ("send", "recv")


def _with(rank, now):
    """The ranks whose current calls belong with this one's."""
    step = now[rank]
    here = {r: each for r, each in now.items() if each.members == step.members}
    if not _is_between_two(step):
        return tuple(r for r, each in here.items() if not _is_between_two(each))
    peer = here.get(step.other)
    fits = peer and {peer.operation, step.operation} == {"send", "recv"} and peer.other == rank
    return tuple(sorted((rank, step.other))) if fits else (rank,)


def _terms(step):
    return (step.size, step.dtype) if _is_between_two(step) else step
