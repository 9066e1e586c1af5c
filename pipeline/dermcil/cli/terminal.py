"""Display of the library's log records and progress reports."""

import logging
import sys
import threading
from dataclasses import dataclass
from time import monotonic

from tqdm import tqdm

BAR_DELAY_SECONDS = 1
LINE_INTERVAL_SECONDS = 10

# tqdm's default lock is a semaphore, which a killed process leaks with a warning.
tqdm.set_lock(threading.RLock())


class TerminalHandler(logging.Handler):
    """Writes bare messages above any progress bar: WARNING and up to stderr, the rest to stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write one record, and flush so that piped output keeps its order."""
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        tqdm.write(self.format(record), file=stream)
        stream.flush()


@dataclass
class _Step:
    start_time: float
    line_time: float
    initial: int
    bar: tqdm | None = None


class ProgressDisplay:
    """A progress callback that writes to stderr: bars on a terminal, otherwise periodic lines."""

    def __init__(self) -> None:
        self._steps: dict[str, _Step] = {}

    def __call__(self, description: str, completed: int, total: int) -> None:
        """Show the state of one step, unless the step has only just started."""
        if completed in (0, total):
            self._end_step(description)
        if completed >= total:
            return
        now = monotonic()
        step = self._steps.setdefault(description, _Step(now, now, completed))
        elapsed = now - step.start_time
        if step.bar is not None:
            step.bar.total = total
            step.bar.update(completed - step.bar.n)
        elif sys.stderr.isatty() and elapsed >= BAR_DELAY_SECONDS:
            step.bar = tqdm(desc=description, initial=completed, total=total, leave=False)
        elif now - step.line_time >= LINE_INTERVAL_SECONDS:
            step.line_time = now
            rate = (completed - step.initial) / elapsed
            line = tqdm.format_meter(completed, total, elapsed, 0, description, rate=rate)
            print(line, file=sys.stderr)

    def close(self) -> None:
        """Remove the bars of unfinished steps."""
        for description in list(self._steps):
            self._end_step(description)

    def _end_step(self, description: str) -> None:
        if (step := self._steps.pop(description, None)) and step.bar is not None:
            step.bar.close()
