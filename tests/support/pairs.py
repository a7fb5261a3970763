"""Checks a program with a race against its fixed twin.

A program is a function of `fixed`. Comments mark the lines that its finding must name: `# earlier`
and `# later` for the accesses, `# allocation`, and for reused memory `# reuse`.
"""

import inspect

import gpufake

DEFAULT = "the default stream of cuda:0"
ONE, TWO = "stream 1", "stream 2"


def races_of(program, *args):
    with gpufake.Machine("h100", gpus=2) as machine:
        program(*args)
    return [finding for finding in machine.report().findings if finding.kind.endswith("race")]


def marked_lines(program):
    lines, start = inspect.getsourcelines(program)
    comments = [line.partition("  # ")[2].replace(",", " ").split() for line in lines]
    return [
        start + offset
        for marker in ("earlier", "later", "allocation", "reuse")
        for offset, words in enumerate(comments)
        if marker in words
    ]


def assert_race(program, *args, streams=(ONE, TWO), kind="race", severity="error", count=1):
    found = races_of(program, *args)
    summary = [
        (each.kind, each.severity, [site.line for site in each.locations], each.streams, each.count)
        for each in found
    ]
    expected = (kind, severity, marked_lines(program), streams, count)
    assert summary == [expected], f"found {summary}, not {expected}"
    assert {site.file for site in found[0].locations} == {inspect.getsourcefile(program)}


def pair(**expected):
    """Turns a program into the test that only its buggy form races, and as expected."""

    def make_test(program):
        def test():
            assert_race(program, False, **expected)
            assert races_of(program, True) == []

        return test

    return make_test


def remedies(*fixes, failures=(), **expected):
    """The same for a program that takes a remedy to call. `failures` do not mend the race."""

    def make_test(program):
        def test():
            for failure in (lambda *_: None, *failures):
                assert_race(program, failure, **expected)
            for position, fix in enumerate(fixes):
                assert races_of(program, fix) == [], f"remedy {position}"

        return test

    return make_test
