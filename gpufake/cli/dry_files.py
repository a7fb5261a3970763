"""Keeps a run's program from changing the user's files, and reports what it tried."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType

from gpufake.analysis.findings import Finding
from gpufake.cli.usage import UsageError
from gpufake.file_layer import read_only
from gpufake.file_layer.changes import Change, keep
from gpufake.file_layer.layer import RUN_VARIABLE, Layer, add_rule, is_in_whole_layer
from gpufake.file_layer.rules import (
    Rule,
    download_caches,
    goes_through,
    is_within,
    rules_for,
    spellings,
    standing_rules,
)
from gpufake.report.model import Discarded, Report
from gpufake.torch._importing import when_imported
from gpufake_kernels.native import BuildError, user_cache

_WAY_OUT = "--write PATH lets the program change the real files there"


class DryFiles:
    """Make it before the fork. The worker then enters it, and the supervisor does the rest."""

    def __init__(self, asked: Sequence[str]) -> None:
        """`asked` are the paths given to `--write`."""
        self._asked = [each for path in asked for each in spellings(path)]
        self._rules = rules_for(self._asked)
        self._obstacle = ""
        #: The outcomes of the layers on Dask workers.
        self.discarded_elsewhere: list[str] = []
        self.refused_elsewhere: list[str] = []
        self._layer: Layer | None = None
        if goes_through(os.sep, self._rules):
            return
        try:
            if is_in_whole_layer():  # This run is itself part of a dry run.
                return
        except BuildError as error:
            self._obstacle = str(error)
        self._layer = Layer()

    @property
    def asked(self) -> list[str]:
        return self._asked

    def let_through(self, *own: str) -> None:
        """For the paths by which the worker reports."""
        self._rules += (Rule(os.path.realpath(path), goes_through=True) for path in own)

    def enter(self) -> None:
        os.environ[RUN_VARIABLE] = "1"
        if self._layer is None:
            return
        if not self._obstacle:
            try:
                self._layer.enter(self._rules)
            except OSError as error:
                self._obstacle = f"the file layer cannot start here: {error.strerror}"
            else:
                # A new folder is on TMPDIR's file system, and git would not look above it.
                os.environ.setdefault("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1")
                # A script often chooses its cache itself, before it imports the library.
                for module in ("huggingface_hub.constants", "torch.hub"):
                    when_imported(module, self._let_downloads_through)
                return
        self._refuse_writes(self._layer.folder)

    def _let_downloads_through(self, module: ModuleType) -> None:
        rules = list(standing_rules(download_caches(), self._asked))
        if set(rules) - set(self._rules):
            for rule in rules:
                add_rule(rule)

    def _refuse_writes(self, private: str) -> None:
        if not read_only.is_possible():
            raise UsageError(
                f"your files cannot be protected: {self._obstacle}. "
                "To run all the same, and let the program change them, add --write /"
            )
        os.environ["TMPDIR"], tempfile.tempdir = private, None
        os.environ.setdefault("NUMBA_CACHE_DIR", str(user_cache() / "gpufake" / "numba"))
        rules = [*self._rules, Rule(private, goes_through=True)]
        read_only.refuse_writes(rules, f"{self._obstacle}; or {_WAY_OUT}")

    def outcome(self) -> tuple[list[str], list[str]]:
        """Once the program has ended: the paths whose changes are discarded, and the refusals."""
        if self._layer is None:
            return [], []
        changes: dict[bool, list[Change]] = {True: [], False: []}
        rules = self._layer.rules()
        for change in self._layer.changes():
            is_asked = any(is_within(change.path, each) for each in self._asked)
            changes[is_asked and goes_through(change.path, rules)].append(change)
        refusals = self._layer.refusals()
        try:
            # They came to lie under such a path when a folder above it was renamed.
            keep(changes[True])
        except OSError as error:
            refusals.append(f"keeping {error.filename} ({error.strerror})")
        return [change.path for change in changes[False]], refusals

    def settle(self, report: Report) -> Report:
        if self._layer is None:
            return report
        paths, refused = self.outcome()
        refusals = Counter([*refused, *self.refused_elsewhere])
        findings = (
            Finding(
                "unsupported", "error", f"unsupported: {each}", (), count, advice=f"{_WAY_OUT}."
            )
            for each, count in refusals.items()
        )
        discarded = Discarded.of(list({*paths, *self.discarded_elsewhere}), os.path.realpath("."))
        return replace(report, findings=(*report.findings, *findings), discarded=discarded)

    def remove(self) -> None:
        if self._layer is not None:
            self._layer.remove()
