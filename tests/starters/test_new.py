"""What a user who has only the wheel can start from."""

import ast
import math
import re
import shlex

import pytest
from support import DATA_DIR, ROOT, both_frameworks

import algoperf
from algoperf.cli.main import main


@both_frameworks
def test_a_new_workload_reaches_its_target(flags, tmp_path, framework):
    assert main(["new", "workload", str(tmp_path / "a/task"), f"--framework={framework}"]) == 0
    flags |= {"workload": tmp_path / "a/task/definition.yaml", "framework": framework}
    (result,) = algoperf.run(**flags | {"scale": "mini"}, tuning_ruleset="self")
    assert math.isfinite(result.time_to_target) and result.steps_to_target > 1


@both_frameworks
def test_a_new_submission_trains_as_the_template(flags, tmp_path, framework):
    assert main(["new", "submission", str(tmp_path / "mine"), f"--framework={framework}"]) == 0
    flags |= {"framework": framework, "overwrite": True}
    ours, theirs = (algoperf.run(**flags, optimizer=x)[0] for x in (tmp_path / "mine", "template"))
    assert ours.error is None and ours.best_value == theirs.best_value
    assert not ours.provenance["bundled"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["submission", "workload"])
def test_the_commands_that_it_suggests_work(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    assert main(["new", kind, "my folder"]) == 0
    check, compare = map(shlex.split, re.findall("  algoperf (.*)", capsys.readouterr().out))
    assert main(check) == 0
    assert main([*compare, "--trials=2", "--studies=2", f"--data_dir={DATA_DIR}"]) == 0


def test_nothing_is_overwritten(tmp_path, capsys):
    (tmp_path / "workload.py").write_text("mine")
    assert main(["new", "workload", str(tmp_path)]) == 2
    assert main(["new", "workload", str(tmp_path / "workload.py")]) == 2
    assert main(["new", "optimizer", str(tmp_path)]) == main(["new", "workload"]) == 2
    assert "workload.py exists already" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_no_message_names_a_file_that_the_wheel_lacks():
    lacking = re.compile(
        r"\b(docs|examples|scripts|benchmarks|tests)/|[A-Z]\.md\b|constraints\.txt"
    )
    for path in (ROOT / "algoperf").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in (x for x in nodes if isinstance(x, ast.Constant) and x not in docstrings):
            assert not lacking.search(str(node.value)), (path, node.value)
