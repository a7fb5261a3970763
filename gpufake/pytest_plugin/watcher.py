"""Turns what the machine finds into the outcomes of tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import Any

import pytest

from gpufake.analysis.findings import Finding
from gpufake.pytest_plugin.marker import wishes_of
from gpufake.pytest_plugin.shared_machine import SharedMachine
from gpufake.report.accepting import Acceptance, accepted_by_options
from gpufake.report.failures import unsupported_cause
from gpufake.report.formatting import counted, plain_line
from gpufake.report.gates import ANY, raised
from gpufake.report.text import findings_text
from gpufake.sites import UNKNOWN_SITE, Site

_Report = pytest.TestReport | pytest.CollectReport
_MAX_SUMMARY_ROWS = 25
_FLAG = "--gpufake-fail-on"
#: The reports' attributes that mark our skips, and the words for them in the run's last line.
_OWN_SKIPS = {"gpufake_unsupported": "unsupported", "gpufake_placeholders": "on placeholders"}


class Watcher:
    """Outcomes are changed in the reports, which unittest's tests also have, and xdist carries."""

    def __init__(
        self, shared: SharedMachine, fail_on: frozenset[str], accepted: tuple[Acceptance, ...]
    ) -> None:
        self.shared, self._fail_on, self._accepted = shared, fail_on, accepted
        self._test = ExitStack()
        self._reported: set[object] = set()
        self._is_cut_short = False
        #: What each live, shared fixture met. It may have caught that, and gone on.
        self._lacks_of_fixtures: dict[object, dict[str, tuple[str, Site]]] = {}
        #: Where each shared fixture, and each module or conftest at import, read placeholders.
        self._earlier_reads: dict[object, tuple[Site, ...]] = {}
        self._skipped: defaultdict[str, set[str]] = defaultdict(set)
        self._unchecked: defaultdict[str, set[str]] = defaultdict(set)
        self._warned: defaultdict[str, set[str]] = defaultdict(set)

    def pytest_report_header(self) -> str:
        settings = self.shared.settings
        return f"gpufake: {settings.gpus} x {settings.gpu.key}, {settings.values} values"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self.shared.follow_install()
        self.shared.lacks, self._reported = {}, set()
        report: pytest.CollectReport = yield
        self.shared.follow_install()
        if errors := self._news(report):
            text = "\n\n".join(filter(None, (report.longreprtext, findings_text(errors))))
            report.outcome, report.longrepr, report.result = "failed", text, []
        elif fault := self._fault():
            report.outcome, report.longrepr, report.result = "failed", fault, []
        # A conftest that probes for a feature must not cost a whole folder its tests.
        elif self.shared.lacks and (report.failed or not _is_folder(collector)):
            self._skip(report, (str(collector.path), 1))
            report.result = []
        self._earlier_reads[collector] = self.shared.placeholder_reads()[1]
        self.shared.restart()
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        with self._test:
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._test.close()  # Some plugins run a test again within one protocol.
        self.shared.restart()
        self._reported, self._is_cut_short = set(), False
        try:
            self._test.enter_context(self.shared.granting(wishes_of(item, self.shared.settings)))
        except (ValueError, TypeError) as error:
            problem = f"bad gpufake marker: {error}"
            raise pytest.fail.Exception(problem, pytrace=False) from None
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        shared, heard = self.shared, len(self.shared.heard)
        count_before, sites_before = shared.placeholder_reads()
        try:
            with shared.sharing():
                return (yield)
        finally:
            self._lacks_of_fixtures[fixturedef] = dict(shared.heard[heard:])
            count, sites = shared.placeholder_reads()
            new = tuple(each for each in sites if each not in sites_before) or sites
            self._earlier_reads[fixturedef] = new if count > count_before else ()

    # Innermost, so that xfail applies to these outcomes as to any other.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report: pytest.TestReport = yield
        self._gather_lacks(item, call)
        if call.when == "setup" and report.passed and not self.shared.lacks:
            return report  # A race in a fixture is left to fail the test itself.
        was_cut_short, self._is_cut_short = self._is_cut_short, bool(self.shared.lacks)
        if errors := self._news(report):
            if report.failed and not self.shared.lacks:
                report.sections.append(("gpufake", findings_text(errors)))
                return report
            _fail(item, call, report, findings_text(errors))
        elif self.shared.lacks and not (call.when == "teardown" and was_cut_short):
            if fault := self._fault():
                _fail(item, call, report, fault)
            else:
                call.excinfo = None
                self._skip(report, (str(item.path), (item.location[1] or 0) + 1))
        elif self.shared.lacks:  # A skipped test may well have left its fixtures in a bad state.
            call.excinfo, report.outcome, report.longrepr = None, "passed", None
        elif call.when == "call" and report.passed:
            self._withhold_pass(item, call, report)
        return report

    def _fault(self) -> str | None:
        """Why a lack fails the test, rather than skips it."""
        if not self.shared.lacks or "unsupported" not in self._fail_on:
            return self.shared.fault()
        message, site = next(iter(self.shared.lacks.values()))
        kind = ANY if ANY in self._fail_on else "unsupported"
        return f"{message}, at {site}\n{_FLAG} {kind} makes this a failure."

    def _withhold_pass(
        self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        """Assertions that hold for placeholders say nothing of the true values."""
        sources = (*_fixtures_of(item), *item.listchain())
        earlier = [site for each in sources for site in self._earlier_reads.get(each, ())]
        if (site := next(iter([*self.shared.placeholder_reads()[1], *earlier]), None)) is None:
            return
        reason = f"it passed on placeholders, read at {site}; use --gpufake-values real"
        if kinds := self._fail_on & {ANY, "placeholder", "unsupported"}:
            _fail(item, call, report, f"{reason}\n{_FLAG} {min(kinds)} makes this a failure.")
            return
        line = site.line if site.file == str(item.path) else (item.location[1] or 0) + 1
        report.outcome = "skipped"
        report.longrepr = (str(item.path), line, f"Skipped: {reason}")
        _attach(report, "gpufake_placeholders", [str(site)])

    def _gather_lacks(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Those that arose earlier than this test, or in another process."""
        for fixturedef in _fixtures_of(item):
            for name, (message, site) in self._lacks_of_fixtures.get(fixturedef, {}).items():
                self.shared.add_lack(name, message, site)
        if call.excinfo is not None and (error := unsupported_cause(call.excinfo.value)):
            self.shared.add_error(error, UNKNOWN_SITE)

    def _news(self, report: _Report) -> list[Finding]:
        """The errors that no report has had. Warnings are attached to this one."""
        news = [each for each in self.shared.findings() if _key(each) not in self._reported]
        self._reported.update(map(_key, news))
        news = [
            raised(each, self._fail_on, _FLAG) for each in accepted_by_options(news, self._accepted)
        ]
        if warnings := [each for each in news if each.severity == "warning"]:
            report.sections.append(("gpufake warnings", findings_text(warnings)))
            _attach(report, "gpufake_warnings", (each.kind for each in warnings))
        return [each for each in news if each.severity == "error" and each.kind != "unsupported"]

    def _skip(self, report: _Report, place: tuple[str, int]) -> None:
        """Only the first lack is sure to be no consequence of another."""
        name, (message, site) = next(iter(self.shared.lacks.items()))
        is_in_test = site.file == place[0]
        report.outcome = "skipped"
        report.longrepr = (place[0], site.line if is_in_test else place[1], f"Skipped: {message}")
        _attach(report, "gpufake_unsupported", [name])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._count(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._count(report)

    def _count(self, report: _Report) -> None:
        for name in getattr(report, "gpufake_unsupported", ()):
            self._skipped[name].add(report.nodeid)
        for place in getattr(report, "gpufake_placeholders", ()):
            self._unchecked[place].add(report.nodeid)
        for kind in getattr(report, "gpufake_warnings", ()):
            self._warned[kind].add(report.nodeid)

    # Outermost, so that -rs has listed our skips before they are counted apart.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, Any, Any]:
        self._summarise(terminalreporter)
        result = yield
        _count_apart(terminalreporter)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        if reporter is not None and reporter.no_summary:
            _count_apart(reporter)

    def _summarise(self, terminalreporter: Any) -> None:
        limit = None if terminalreporter.verbosity > 0 else _MAX_SUMMARY_ROWS
        for tests, title in (
            (self._warned, "{} with warnings (-rP shows them)"),
            (self._skipped, "{} skipped as unsupported"),
            (self._unchecked, "{} skipped for passing on placeholders"),
        ):
            if not tests:
                continue
            total = counted(len(set().union(*tests.values())), "test")
            terminalreporter.section(f"gpufake: {title.format(total)}", yellow=True)
            names = sorted(tests, key=lambda name: (-len(tests[name]), name))
            for name in names[:limit]:
                terminalreporter.line(f"{len(tests[name]):6}  {plain_line(name)}")
            if rest := len(names) - len(names[:limit]):
                terminalreporter.line(f"and {rest:,} more; -v lists them all")


def _count_apart(reporter: Any) -> None:
    """In the last line only. To JUnit's XML and other plugins they remain skips."""
    skipped = reporter.stats.get("skipped", [])
    for attribute, words in _OWN_SKIPS.items():
        if ours := [each for each in skipped if hasattr(each, attribute)]:
            skipped[:] = [each for each in skipped if not hasattr(each, attribute)]
            reporter._add_stats(words, ours)


def _fail(
    item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport, text: str
) -> None:
    try:
        pytest.fail(text, pytrace=False)
    except pytest.fail.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()
    report.outcome, report.longrepr = "failed", item.repr_failure(call.excinfo)


def _fixtures_of(item: pytest.Item) -> list[object]:
    return list(getattr(getattr(item, "_request", None), "_fixture_defs", {}).values())


def _is_folder(collector: pytest.Collector) -> bool:
    return isinstance(collector, pytest.Session | pytest.Directory)


def _key(finding: Finding) -> object:
    return finding.kind, finding.message, finding.locations


def _attach(report: _Report, attribute: str, names: Iterable[str]) -> None:
    setattr(report, attribute, sorted(set(names)))
