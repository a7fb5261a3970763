"""Inside the supervisor: makes the report from the worker's journal, if the worker could not."""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gpufake.cli.children import Run
from gpufake.cli.mailbox import Letter, Mailbox
from gpufake.machine.settings import Settings
from gpufake.machine.torchrun import GPUS_PER_NODE

if TYPE_CHECKING:
    from gpufake.machine.journal import Reader
    from gpufake.report.reporter import Reporter

_BLOCK_BYTES = 1 << 18
#: About a million operations. Most runs are shorter and end well, so their journals are never read.
_MAX_UNREAD_BLOCKS = 1024
_TICK_SECONDS = 1.0


class Recovery:
    """Make it before the fork."""

    def __init__(self, settings: Settings, run: Run) -> None:
        self.settings, self.run = settings, run
        self.mailbox = mailbox = Mailbox(run.mailbox)
        self.block, self.folder = mmap.mmap(-1, _BLOCK_BYTES), Path(mailbox.folder, "journal")
        self.folder.mkdir()
        self._blocks_read = 0
        self._has_failed = False

    @cached_property
    def _analyses(self) -> tuple[Reader, Reporter]:
        from gpufake.machine.journal import Reader
        from gpufake.report.reporter import Reporter

        reader = Reader(self.block, self.folder)
        reporter = Reporter(
            reader.log, [self.settings.gpu] * max(self.settings.gpus, GPUS_PER_NODE)
        )
        del reporter.profiles[self.settings.gpus :]
        reporter.record(charts=self.run.charts, trace=self.run.timeline)
        return reader, reporter

    @contextlib.contextmanager
    def keeping_up(self) -> Iterator[None]:
        """Reads the oldest part of a long journal meanwhile, which bounds its size on disk."""
        done = threading.Event()
        thread = threading.Thread(target=self._keep_up, args=(done,))
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _keep_up(self, done: threading.Event) -> None:
        while True:
            is_behind = (self.folder / str(self._blocks_read + _MAX_UNREAD_BLOCKS)).exists()
            if done.wait(0 if is_behind else _TICK_SECONDS):
                return
            if is_behind:
                with self._giving_up_on_error():
                    self._analyses[0].read_file()
                (self.folder / str(self._blocks_read)).unlink(missing_ok=True)
                self._blocks_read += 1

    def letter(self) -> Letter | None:
        """What the worker would have sent at its end; None if the journal is not whole."""
        with self._giving_up_on_error():
            reader, reporter = self._analyses
            if self._has_failed or not reader.read_rest():
                return None
            used = [n for n, each in enumerate(reporter.memory.devices, 1) if each.peak_reserved]
            reporter.profiles = [self.settings.gpu] * max([self.settings.gpus, *used])
            if reporter.trace is not None:
                self.mailbox.send_timeline(reporter.trace.to_dict())
            return Letter(reporter.report(None), reporter.notes.exposure)
        return None

    @contextlib.contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        """A program that crashes may have overwritten the block first. The report says `lost`."""
        try:
            yield
        except Exception:
            self._has_failed = True
