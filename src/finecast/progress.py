"""Progress of long work: a bar in a terminal or a notebook, and an occasional line in a log."""

import html
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import Progress

QUIET_SECONDS = 1.0
MIN_SECONDS_FOR_HINT = 2.0


class _TerminalBar:
    interval = 0.1

    def __init__(self, console: Console, label: str, total: int) -> None:
        self.bar = Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self.task = self.bar.add_task(label, total=total)
        self.bar.start()

    def show(self, done: int, left: str) -> None:
        self.bar.update(self.task, completed=done)

    def show_hint(self, hint: str) -> None:
        self.bar.console.out(f"{hint}.", highlight=False)

    def close(self) -> None:
        self.bar.stop()


class _NotebookBar:
    """Plain HTML, because Rich's live display needs ipywidgets."""

    interval = 0.25

    def __init__(self, console: Console, label: str, total: int) -> None:
        from IPython.display import display

        self.label, self.total = html.escape(label), total
        self.hint = ""
        self.handle: Any = display({"text/plain": label}, raw=True, display_id=True)

    def show(self, done: int, left: str) -> None:
        bar = f'<progress value="{done}" max="{self.total}"></progress> {self.label}: {done} of {self.total}{left}'
        self.handle.update({"text/html": bar + self.hint}, raw=True)

    def show_hint(self, hint: str) -> None:
        self.hint = f"<br>{html.escape(hint)}."

    def close(self) -> None:
        self.handle.update({"text/plain": ""}, raw=True)


class _LogLines:
    interval = 10.0

    def __init__(self, console: Console, label: str, total: int) -> None:
        self.console, self.label, self.total = console, label, total

    def show(self, done: int, left: str) -> None:
        self.console.out(f"{self.label}: {done} of {self.total}{left}", highlight=False)

    def show_hint(self, hint: str) -> None:
        self.console.out(f"{hint}.", highlight=False)

    def close(self) -> None:
        pass


@contextmanager
def progress(label: str, total: int, at_once: bool = False, hint: str = "") -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the amount done. Quick work shows nothing, unless `at_once`.

    The `hint` is shown once, if enough work remains for it to matter.
    """
    start = time.monotonic()
    display: _TerminalBar | _NotebookBar | _LogLines | None = None
    due = float("inf") if os.environ.get("FINECAST_QUIET") else time.monotonic() + QUIET_SECONDS * (not at_once)

    def report(done: int) -> None:
        nonlocal display, due, hint
        if time.monotonic() < due:
            return
        if display is None:
            console = Console(stderr=True)
            kind = _NotebookBar if console.is_jupyter else _TerminalBar if console.is_terminal else _LogLines
            display = kind(console, label, total)
        seconds = (time.monotonic() - start) * (total - done) / done if done else 0
        if hint and seconds >= MIN_SECONDS_FOR_HINT:
            display.show_hint(hint)
            hint = ""
        display.show(done, f", about {timedelta(seconds=round(seconds))} left" if seconds >= 1 else "")
        due = time.monotonic() + display.interval

    try:
        report(0)
        yield report
    finally:
        if display is not None:
            display.close()


def track[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    with progress(label, total) as report:
        for done, item in enumerate(items, 1):
            yield item
            report(done)
