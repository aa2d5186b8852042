import IPython.display
import pytest
from rich.console import Console

from finecast import progress


@pytest.fixture(autouse=True)
def not_quiet(monkeypatch):
    monkeypatch.delenv("FINECAST_QUIET")


def work(at_once=True):
    with progress.progress("Sampling <it>", 4, at_once) as report:
        report(2)


def test_quick_work_shows_nothing(capsys):
    work(at_once=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_goes_to_standard_error(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "Console", lambda **options: Console(force_terminal=terminal, **options))
    work()
    out, err = capsys.readouterr()
    assert not out and "Sampling <it>" in err and ("\x1b[" in err) == terminal


def test_a_notebook_gets_one_bar_that_updates(monkeypatch):
    shown = []

    class Handle:
        def update(self, data, raw):
            shown.append(data)

    monkeypatch.setattr(progress, "Console", lambda **options: Console(force_jupyter=True))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **__: Handle())
    work()
    assert shown[0]["text/html"].startswith('<progress value="0" max="4"></progress> Sampling &lt;it&gt;')
    assert shown[-1] == {"text/plain": ""}
