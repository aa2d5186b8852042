import json
import subprocess
import sys
import time

import psutil
import pytest

import finecast as fc
from examples import said

PYTHON = [sys.executable, "-S", "-c"]
INPUTS, POINTS = {"k": (0, 1), "k/x": (0, 1)}, {"k": [0.25, 0.5], "k/x": [0.1, 0.2]}
DOUBLE = "import json, sys; json.dump({'y': 2 * float(open('deck').read().split()[1])}, open('outputs.json', 'w'))"


@pytest.fixture
def study(tmp_path):
    (tmp_path / "deck").write_bytes(b'{# {{ k + inputs["k/x"] }}\r\n-- {{ level }} \xe9\r\n')
    return fc.Study(INPUTS, path=tmp_path / "my $tudy")


def test_templates_are_filled_and_outputs_read(study, tmp_path):
    program = fc.Program(
        [*PYTHON, DOUBLE.replace("open('deck')", "open('deck', errors='replace')")], templates=["deck"], base=tmp_path
    )
    assert study.run(program, POINTS, "fine")["y"].tolist() == pytest.approx([0.7, 1.4])
    decks = sorted(path.read_bytes() for path in study.path.glob("work/*/deck"))
    assert decks[0] == b"{# 0.35\r\n-- fine \xe9\r\n" and len(decks) == 2


@pytest.mark.parametrize("text", ["y;z\n1,5;2\n", "a title\noutput,value\ny,1.5\nz,2\n"])
def test_outputs_may_be_a_table_and_no_shell_sees_a_word(study, text):
    write = "import sys; open('out.csv', 'w').write(sys.argv[1]); print(sys.argv[2])"
    program = fc.Program([*PYTHON, write, text, "$(touch x); {{ level }}"], outputs="out.csv")
    assert program({"k": 0.1}, "fine") == {"y": 1.5, "z": 2}
    study.run(program, {"k": 0.1, "k/x": 0.2}, "coarse")
    assert next(study.path.glob("work/*/log.txt")).read_text() == "$(touch x); coarse\n"


def test_a_failure_is_retried_and_recorded_with_its_cause(study, tmp_path):
    script = "import sys; open(sys.argv[1], 'a').write('x'); open('outputs.json', 'w').write('{\"y\": 1}')\n"
    script += "if {{ k }} > 0.3: sys.exit('no convergence')"
    with said() as messages:
        study.run(fc.Program([*PYTHON, script, tmp_path / "count"], retries=2), POINTS, "fine")
    assert "exited with code 1" in messages[0] and (tmp_path / "count").read_text() == "xxxx"
    assert study.log()["status"].tolist() == ["ok", "failed"] and "no convergence" in study.log()["cause"].iloc[1]


def test_the_time_limit_ends_the_programs_children_too(study, tmp_path):
    script = "import subprocess, sys\n"
    script += "child = subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(60)'])\n"
    script += "open(sys.argv[1], 'w').write(str(child.pid)); child.wait()"
    with pytest.raises(fc.DataError, match="passed its time limit of 1 s"):
        study.run(fc.Program([*PYTHON, script, tmp_path / "pid"], time_limit=1), {"k": 0.1, "k/x": 0.2}, "fine")
    child = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_run_outlives_its_caller_and_is_not_paid_for_twice(study, tmp_path):
    script = "import os, sys, time; open(sys.argv[1], 'a').write('x')\n"
    script += "while not os.path.exists(sys.argv[2]): time.sleep(0.01)\n"
    command = [
        *PYTHON,
        script + "open('outputs.json', 'w').write('{\"y\": 1}')",
        str(tmp_path / "count"),
        str(tmp_path / "go"),
    ]
    start = "import finecast as fc, json, sys; fc.Study.open(sys.argv[1]).run(fc.Program(json.loads(sys.argv[2])))"
    study.plan({"k": 0.1, "k/x": 0.2}, "fine")
    with subprocess.Popen([sys.executable, "-c", start, study.path, json.dumps(command)]) as caller:
        while caller.poll() is None and not (tmp_path / "count").exists():
            time.sleep(0.01)
        caller.kill()
    (tmp_path / "go").touch()
    assert study.run(fc.Program(command))["y"].tolist() == [1] and (tmp_path / "count").read_text() == "x"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": "flow CASE.DATA"}, "list of words"),
        ({"command": ["no-such-program"]}, "no program 'no-such-program'"),
        ({"templates": ["absent"]}, "no such template"),
        ({"templates": {"../deck": "deck"}}, "inside the run's folder"),
        ({"command": [*PYTHON, "{{ k"]}, "line 1"),
        ({"command": [*PYTHON, "{{ kk }}"]}, "'kk' is undefined"),
        ({"time_limit": 0}, "positive number"),
        ({}, "did not write this file"),
    ],
)
def test_mistakes_are_named(study, tmp_path, arguments, message):
    with pytest.raises(fc.DataError, match=message):
        study.run(fc.Program(**{"command": [*PYTHON, "pass"], "base": tmp_path} | arguments), POINTS, "fine")
