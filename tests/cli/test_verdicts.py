"""The hub's verdicts on random programs, against a checker that tries every order."""

from collections import Counter
from random import Random

from support.collective_programs import correct_program, damage, groups_of, verdict

from gpufake.cli.job import Job
from gpufake.machine.ranks.calls import Call, Group, Need


def call_for(step, is_on_host):
    terms = {"size": str(step.size), "dtype": step.dtype}
    call = Call(Group(step.members, 0, is_on_host), step.operation, terms)
    if step.operation in ("send", "recv"):
        call.direction, call.peer = step.operation, step.other
    elif step.other is not None:
        terms["root"] = str(step.other)
    return call


def judge(program, random):
    """The ranks reach the hub in a random order."""
    job, size, is_on_host = Job(lambda _: False), len(program), random.random() < 0.5
    launch = job.launch(None, 0, size, list(range(size)), False)
    (world,) = {job.join(None, r, "", launch, r, size, True) for r in range(size)}
    calls, free = [enumerate(steps) for steps in program], list(range(size))
    while free and not job.ending:
        rank = free.pop(random.randrange(len(free)))
        ticket, step = next(calls[rank], (None, None))
        if step is None:
            job.tend(None, 0, launch, {rank: 0})
        else:
            job.post(None, rank, world, rank, ticket, call_for(step, is_on_host))
            job.wait(
                lambda _, r=rank: free.append(r), rank, world, rank, [ticket], Need.HOST, False
            )
        job.settle()
    assert not job.waiters
    return job.findings[0].kind if job.findings else "ok"


def test_verdicts_equal_brute_force():
    counts = Counter()
    for seed in range(1500):
        random = Random(seed)
        ranks = random.randint(2, 5)
        program = correct_program(random, ranks, groups_of(random, ranks), random.randint(1, 9))
        for _ in range(random.randint(0, 2)):
            damage(random, program)
        counts[expected := verdict(program)] += 1
        assert judge(program, random) == expected, (seed, program)
    assert len(counts) == 3 and min(counts.values()) > 200
