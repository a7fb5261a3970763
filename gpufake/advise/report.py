"""The advice, as text and as JSON."""

from __future__ import annotations

import difflib
import os
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any, Final

from gpufake.advise.changes import Edit, Numerics
from gpufake.advise.results import (
    GAIN,
    LEAST_EFFECT,
    OK,
    OUT_OF_MEMORY,
    OVER_BUDGET,
    TRADE_OFF,
    Figures,
    Result,
)
from gpufake.advise.search import Search
from gpufake.advise.trial import read_source, spliced
from gpufake.report.formatting import format_bytes, format_seconds, plain_text

FORMAT: Final = "gpufake-advice"
VERSION: Final = 1
_WIDTH = 100
_LONGEST_DETAIL = 300
_NUMERICS = {
    Numerics.SAME: "Numerics do not change.",
    Numerics.ROUNDING: "Numerics change only by rounding.",
    Numerics.PRECISION: "Numerics change: precision is lower.",
}


def document(search: Search, ending: str | None) -> dict[str, Any]:
    """`ending` is "interrupted" or "error" if the search was cut short."""
    baseline, reference, best = search.baseline, search.reference, search.best()
    figures = reference and reference.figures
    return {
        "format": FORMAT,
        "version": VERSION,
        "status": ending or "complete",
        "gpu": search.gpu.key,
        "program": list(search.request.program),
        "baseline": baseline and _run(baseline),
        "with_memory_enough": _run(reference) if reference and reference is not baseline else None,
        "changes": [
            {**_change(each), "verdict": each.verdict(figures)}
            for each in search.ranked()
            if figures
        ],
        "failed": [_change(each) for each in search.results if each.figures is None],
        "skipped": [{"name": name, "reason": reason} for name, reason in search.skipped.items()],
        "best": best and best.name,
        "to_fit": [each.name for each in search.fitting()],
    }


def _run(result: Result) -> dict[str, Any]:
    lacking = dict.fromkeys(each.name for each in fields(Figures))
    return {
        "status": result.status,
        "detail": result.detail,
        **(asdict(result.figures) if result.figures else lacking),
        "is_tight": result.is_tight,
        "caveats": list(result.caveats),
    }


def _change(result: Result) -> dict[str, Any]:
    edit = result.edit
    return {
        "name": result.name,
        "parts": [each.name for each in result.changes],
        **_run(result),
        "changes_numerics": result.numerics is not Numerics.SAME,
        "numerics": result.numerics.name.lower(),
        "remarks": list(edit.remarks),
        "edits": list(hunks(edit)),
        "environment": dict(edit.environment),
        "arguments": list(edit.arguments),
        "gpu": edit.gpu,
    }


def hunks(edit: Edit) -> Iterator[dict[str, Any]]:
    """The lines `old`, from `line` of the unedited file on, become `new`."""
    for file in sorted({each.file for each in edit.splices}):
        text = read_source(file)
        old = text.split("\n")
        new = spliced(text, (each for each in edit.splices if each.file == file)).split("\n")
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
        for tag, start, end, first, last in matcher.get_opcodes():
            if tag != "equal":
                yield {
                    "file": file,
                    "line": start + 1,
                    "old": old[start:end],
                    "new": new[first:last],
                }


def text(search: Search, *, is_brief: bool = False) -> str:
    if search.baseline is None or search.reference is None:
        return ""
    sections = [_answer(search, search.baseline, search.reference)]
    if (figures := search.reference.figures) is not None and not is_brief:
        sections += [_table(search, figures), *map(_instructions, _advised(search, figures))]
        sections += [_without_figures(search), _caveats(search, search.reference)]
    return plain_text("\n\n".join(filter(None, map("\n".join, sections))))


def _answer(search: Search, baseline: Result, reference: Result) -> Iterator[str]:
    gpu, figures, best = search.gpu.key, reference.figures, search.best()
    if baseline.status == OUT_OF_MEMORY:
        yield f"The program does not fit on {gpu}."
    if figures is None:
        yield "There is no advice, since the unedited program gives no figures to compare with."
        yield f"{reference.status}: {reference.detail}"
        return
    if baseline.status == OUT_OF_MEMORY:
        yield f"With memory enough, {_in_words(figures)}."
    else:
        excess = ", which exceeds --max-memory" if baseline.status == OVER_BUDGET else ""
        yield f"On {gpu}, {_in_words(figures)}{excess}."
    if figures.step_seconds is None:
        yield "No loop repeats often enough to give a steady step, so the times include the set-up."
    if baseline.status != OK:
        if not (fitting := search.fitting()):
            yield f"No change that was tried makes it fit on {gpu}."
        for index, each in enumerate(fitting):
            lead = "It also fits with" if index else "The cheapest way to fit is"
            yield f"{lead} {each.name}: {_in_words(each.figures)}."
        best = None if best in fitting else best
    elif best is None:
        yield "No edit that was tried makes it faster, or saves memory at no cost in time."
    if best is None or best.figures is None:
        return
    if baseline.status != OK or best.ratios(figures)[0] < 1 - LEAST_EFFECT:
        yield f"The best is {best.name}: {_in_words(best.figures)}."
    else:
        peak, reserved = map(
            format_bytes, (best.figures.peak_allocated, best.figures.peak_reserved)
        )
        yield "No edit that was tried makes it faster."
        yield f"With {best.name}, the peak is {peak}, and {reserved} is reserved."


def _in_words(figures: Figures | None) -> str:
    assert figures is not None
    subject = "the run" if figures.step_seconds is None else "a step"
    peak = format_bytes(figures.peak_allocated)
    return f"{subject} takes {_time(figures)} and the peak is {peak}"


def _time(figures: Figures) -> str:
    return format_seconds(figures.step_seconds or figures.predicted_seconds)


def _table(search: Search, baseline: Figures) -> Iterator[str]:
    if not (ranked := search.ranked()):
        return
    time = "run" if baseline.step_seconds is None else "step"
    rows = [["change", time, "", "allocated", "", "reserved", "numerics", ""]]
    for result in ranked:
        figures = result.figures
        assert figures is not None
        ratio = figures.time_ratio(baseline)
        verdict = result.verdict(baseline)
        if result.status != OK:
            verdict = "over budget"
        elif search.baseline is not None and search.baseline.status != OK:
            verdict = "fits"
        rows.append(
            [
                result.name,
                _time(figures),
                "" if ratio is None else _percent(ratio),
                format_bytes(figures.peak_allocated),
                _percent(figures.peak_allocated / max(baseline.peak_allocated, 1)),
                format_bytes(figures.peak_reserved),
                result.numerics.name.lower(),
                verdict + ", but may not fit" * result.is_tight,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<>>>>><<", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.0%}".replace("-0%", "0%").replace("+0%", "0%")


def _advised(search: Search, figures: Figures) -> Iterator[Result]:
    named = [search.best(), *search.fitting()]
    for each in search.ranked():
        helps = len(each.changes) == 1 and each.verdict(figures) in (GAIN, TRADE_OFF)
        if helps or each in named:
            yield each


def _instructions(result: Result) -> Iterator[str]:
    edit, is_single = result.edit, len(result.changes) == 1
    words = " ".join([f"{result.name}:", _NUMERICS[result.numerics], *edit.remarks * is_single])
    yield from textwrap.wrap(words, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    for hunk in hunks(edit):
        path = os.path.relpath(hunk["file"])
        place = f"{hunk['file'] if path.startswith('..') else path}:{hunk['line']}"
        yield f"  {'At' if hunk['old'] else 'Before'} {place}"
        yield from (f"    - {line}" for line in hunk["old"])
        yield from (f"    + {line}" for line in hunk["new"])
    for name, value in edit.environment.items():
        yield f"  Set {name}={shlex.quote(value)} in the environment."
    if edit.arguments:
        yield f"  Add {shlex.join(edit.arguments)} to the program's arguments."


def _without_figures(search: Search) -> Iterator[str]:
    for result in search.results:
        if result.status == OUT_OF_MEMORY:
            yield f"does not fit: {result.name}"
        elif result.figures is None:
            detail = textwrap.shorten(result.detail, _LONGEST_DETAIL, placeholder="...")
            yield f"{result.status}: {result.name}: {detail}"
    by_reason = defaultdict(list)
    for name, reason in search.skipped.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield f"skipped: {', '.join(names)}: {reason}"


def _caveats(search: Search, reference: Result) -> Iterator[str]:
    yield from (f"note: {each}" for each in reference.caveats)
    by_caveat = defaultdict(list)
    for result in search.ranked():
        for caveat in (each for each in result.caveats if each not in reference.caveats):
            by_caveat[caveat].append(result.name)
    for caveat, names in by_caveat.items():
        yield f"note: with {', '.join(names)}: {caveat}"
