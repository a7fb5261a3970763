import itertools
import random

from gpufake_kernels.diophantine import NO, YES, add_term, solve, steps_to_window


def test_steps_to_window_matches_counting():
    for modulus in range(1, 14):
        for value, step, slack, limit in itertools.product(
            range(modulus), range(modulus + 2), range(4), (0, 3, 20)
        ):
            hits = (x for x in range(limit + 1) if (value - step * x) % modulus <= slack)
            assert steps_to_window(value, step, modulus, slack, limit) == next(hits, -1)


def test_steps_to_window_matches_the_modular_inverse():
    generator = random.Random(0)
    prime = 2**61 - 1
    for _ in range(100):
        value, step = generator.randrange(prime), generator.randrange(1, prime)
        assert steps_to_window(value, step, prime, 0, prime) == value * pow(step, -1, prime) % prime


def test_solve_matches_the_set_of_all_sums():
    generator = random.Random(1)
    for _ in range(400):
        terms = [(1, generator.choice([0, 0, 1, 3]))]
        for _ in range(generator.randrange(6)):
            step = generator.randint(1, 9) * generator.choice([1, 2, 7, 30])
            add_term(terms, step, generator.randint(1, 3))
        sums = {0}
        for step, most in terms:
            sums = {total + step * x for total in sums for x in range(most + 1)}
        for target in generator.choices(range(max(sums) + 3), k=40):
            assert solve(terms, target, 10**6)[0] == (YES if target in sums else NO), terms
