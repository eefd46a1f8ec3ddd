"""`algoperf check` on sound submissions, and on one with each fault; and `algoperf list`."""

import json
import os

import pytest
from support import DATA_DIR, ROOT, both_frameworks, python, write_submission

import algoperf
from algoperf.cli.main import main
from algoperf.definitions import load_definition, workload_names
from algoperf.loader.sources import bundled_names
from algoperf.preflight import parts
from algoperf.preflight.settings import CheckSettings

SPIRALS = ROOT / "examples/spirals/definition.yaml"
RUNNABLE = [
    each.name for each in map(load_definition, workload_names()) if each.name == each.base_name
]
SHIFT = "for param in current_param_container.parameters(): param.data += {}"
JAX_SHIFT = "current_param_container = jax.jit({})(current_param_container)"


@pytest.fixture
def problems(tmp_path):
    """One part of a check, in this process: starting a worker takes longer than the part does."""

    def find(subject="mnist", framework="pytorch", flags=None, space=None, **statements):
        if space:
            (tmp_path / "tuning_search_space.json").write_text(json.dumps([space]))
        flags = flags or {}
        if "optimizer" not in flags:
            flags["submission_path"] = write_submission(tmp_path / "submission.py", **statements)
        settings = CheckSettings(data_dir=DATA_DIR, **flags)
        return parts.problems(settings, framework, subject, tmp_path)

    return find


def assert_one(found, status, message, cure):
    (problem,) = found
    assert problem.status == status and message in problem.message and cure in problem.cure


@pytest.mark.parametrize(
    ("statements", "status", "message", "cure"),
    [
        ({"update": SHIFT.format("float('nan')")}, "failed", "NaN", "Lower the learning rate"),
        ({}, "failed", "No weight moved in 6 steps", "Return the new parameters"),
        (
            {"update": "next(current_param_container.parameters()).data += 1"},
            "warning",
            "3 of 4 parameters did not move",
            "give them to an optimizer",
        ),
        (
            {"top": "steps = iter(range(9))", "update": f"n = next(steps)\n{SHIFT.format('n')}"},
            "failed",
            "A checkpoint loses state",
            "Keep all that changes in the optimizer state",
        ),
        (
            {
                "init": "optimizer_state['rates'] = (n for n in range(9))",
                "update": f"rate = next(optimizer_state['rates'])\n{SHIFT.format('rate')}",
            },
            "failed",
            "A checkpoint cannot hold",
            "generators are not saved",
        ),
        (
            {"top": "import os", "update": SHIFT.format("sum(os.urandom(9)) / 999")},
            "warning",
            "Two trials with one seed differ",
            "the rng argument",
        ),
        (
            {"update": f"if global_step == 2: raise spec.TrainingCompleteError\n{SHIFT.format(1)}"},
            "warning",
            "the resume could not be checked",
            "TrainingCompleteError",
        ),
        (
            {"update": SHIFT.format(1), "prepare": "1 / 0"},
            "failed",
            "ZeroDivisionError",
            "traceback",
        ),
        ({"update": "hyperparameters.rate"}, "failed", "'rate'", "--tuning_search_space"),
        ({"top": "import absent"}, "failed", "No module named 'absent'", "provides absent"),
        (
            {"top": "import torch", "init": "torch.distributed.new_group(range(8))"},
            "failed",
            "process group",
            "only under torchrun",
        ),
    ],
)
def test_each_fault_is_found_and_has_a_cure(problems, statements, status, message, cure):
    assert_one(problems(**statements), status, message, cure)


def test_a_schedule_by_the_clock_or_with_a_short_warm_up_is_no_fault(problems):
    rate = "train_state['accumulated_submission_time'] / int(0.01 * workload.step_hint)"
    assert problems(update=SHIFT.format(rate)) == []


def test_compiling_on_every_step_is_found(problems):
    top = "import jax\ndef shift(params): return jax.tree.map(lambda each: each + 1, params)"
    assert problems(framework="jax", top=top, update=JAX_SHIFT.format("shift")) == []
    found = problems(framework="jax", top=top, update=JAX_SHIFT.format("lambda p: shift(p)"))
    assert_one(found, "failed", "compiles on every step", "Compile once")


def test_compiling_on_every_step_is_found_in_pytorch(problems):
    top = "import torch\nlength = torch.compile(lambda x, text: x + len(text), backend='eager')"
    update = SHIFT.format("length(torch.ones(()), 'a' * global_step)")
    assert_one(problems(top=top, update=update), "failed", "compiles on every step", "Compile once")


def test_a_wrong_signature_is_found(problems):
    found = problems("loading", top="def data_selection(workload, input_queue): pass")
    assert_one(found, "failed", "data_selection cannot be called", "It must take (workload, ")


def test_aids_are_named(problems):
    assert_one(problems("loading", top="import algorithmic_efficiency"), "passed", "old_pack", "")


@pytest.mark.parametrize(
    ("late_read", "space", "expected"),
    [
        ("hyperparameters.rate", {"rate": 1}, None),
        ("hyperparameters.rate, getattr(hyperparameters, 'clip', None)", {"rate": 1}, None),
        ("hyperparameters.rate, hyperparameters.decay", {"rate": 1}, ("failed", "reads decay")),
        ("hasattr(hyperparameters, 'grad_clip')", {"grad_clp": 1}, ("failed", "has grad_clp")),
        ("hyperparameters.rate", {"rate": 1, "spare": 1}, ("warning", "never reads spare")),
    ],
)
def test_the_search_space_is_compared_with_the_code(problems, late_read, space, expected):
    found = problems("search space", space=space, update=f"if global_step > 9999: {late_read}")
    if expected:
        assert_one(found, *expected, "")
    else:
        assert found == []


def test_a_wrapped_optimizers_hyperparameters_are_matched(problems):
    found = problems("search space", flags={"optimizer": "adamw", "hparams": "weight_dacay=1"})
    assert_one(found, "failed", "'weight_dacay'", "Did you mean 'weight_decay'?")


@pytest.mark.parametrize(
    ("lacking", "fault", "workloads", "expected"),
    [
        ("none", "raise ValueError", None, None),
        ("wmt_post_ln", "raise ValueError", None, None),
        ("wmt", "raise ValueError", None, ("failed", "For wmt: get_batch_size has no answer")),
        ("ogbg", "return 0.5", None, ("failed", "must return a whole number")),
        ("cifar", "raise ValueError", None, ("warning", "For the unscored cifar: ")),
        ("wmt_post_ln", "raise KeyError", None, ("warning", "unscored wmt_post_ln: KeyError")),
        ("wmt", "raise ValueError", "mnist", None),
        ("spirals", "raise ValueError", str(SPIRALS), None),
        ("spirals", "raise KeyError", str(SPIRALS), ("failed", "For spirals: KeyError")),
    ],
)
def test_batch_sizes(problems, lacking, fault, workloads, expected):
    top = f"def get_batch_size(name):\n  if name.startswith({lacking!r}): {fault}\n  return 16"
    found = problems("batch sizes", flags={"workloads": workloads}, top=top)
    if expected:
        assert_one(found, *expected, "")
    else:
        assert found == []


def test_lists_and_micro_batches_beyond_the_tiny_batch_are_taken(problems):
    flags = {"optimizer": "adamw", "hparams": "betas=(0.8,0.9)", "micro_batches": 64}
    assert problems(flags=flags) == []


@pytest.mark.slow
def test_ones_own_workload_is_checked_in_its_framework_past_its_target(tmp_path):
    easy = SPIRALS.read_text().replace("0.95", "0.01").replace("spirals.py", "code.py")
    (tmp_path / "easy.yaml").write_text(easy)
    (tmp_path / "code.py").write_text((SPIRALS.parent / "spirals.py").read_text())
    found = algoperf.check("template", workloads=[tmp_path / "easy.yaml"])
    subjects = ("loading", "search space", "batch sizes", "easy")
    assert [each[:3] for each in found] == [("pytorch", name, "passed") for name in subjects]


def test_the_command_shows_cures_survives_a_crash_and_leaves_nothing(tmp_path):
    update = "print('noise'); os._exit(7) if workload.num_train_examples == 2000 else None"
    path = write_submission(
        tmp_path / "mine.py",
        top="import os, torch",
        init="torch.ones(1).cuda() if workload.num_train_examples != 2000 else None",
        update=update,
    )
    arguments = "-m", "algoperf", "check", path, f"--workloads={SPIRALS},mnist"
    finished = python(*arguments, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    shown = " ".join(finished.stdout.split())
    assert finished.returncode == 1 and shown.endswith("Passed: 3. Warnings: 0. Failed: 2.")
    assert "spirals failed The process ended" in shown and "It names a CUDA device" in shown
    assert "torch.ones(1).cuda()" in shown
    assert not [name for name in os.listdir(tmp_path) if name.startswith(("algoperf", "exper"))]


def test_a_submission_that_cannot_load_is_reported_once(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("import torch\ndef broken(:")
    assert main(["check", str(tmp_path / "mine.py"), "--workloads=mnist"]) == 1
    shown = capsys.readouterr().out
    assert "SyntaxError" in shown and shown.endswith("Passed: 0. Warnings: 0. Failed: 1.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a submission"),
        ("adamw lion", "Name one submission"),
        ("adamv", "Did you mean 'adamw'"),
        ("adamw --workloads=mnsit", "Did you mean 'mnist'"),
        ("adamw --workloads=absent.yaml", "absent.yaml"),
        ("adamw --framework=tensorflow", "Unknown --framework"),
        ("adamw --tuning_search_space=absent.json", "absent.json"),
        (f"optax.lion --workloads={SPIRALS}", "is written in pytorch"),
        (str(ROOT / "algoperf/rules.py"), "Give --framework"),
    ],
)
def test_a_bad_command_is_refused(capsys, arguments, message):
    assert main(["check", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.slow
@both_frameworks
@pytest.mark.parametrize("name", ["muon", "schedule_free_adamw", "shampoo", "template"])
def test_bundled_algorithms_pass_on_every_workload(name, framework):
    found = algoperf.check(name, framework=framework, data_dir=DATA_DIR)
    assert [each for each in found if each.status != "passed"] == []
    assert [each.subject for each in found[3:]] == RUNNABLE


def test_list_names_workloads_variants_and_algorithms_and_loads_no_framework():
    script = (
        "import sys; from algoperf.cli.main import main; "
        "sys.exit(main(['list']) or bool({'torch', 'jax'} & sys.modules.keys()))"
    )
    finished = python("-c", script)
    rows = {words[0]: words[1:] for words in map(str.split, finished.stdout.splitlines()) if words}
    assert finished.returncode == 0 and {*RUNNABLE, *bundled_names()} <= rows.keys()
    assert rows["wmt"][:2] == ["bleu", "30.8491"] and "_post_ln" in rows["wmt"]
    assert rows["mnist"] == ["accuracy", "0.97"] and rows["lion"][:2] == ["Lion", "(Chen"]
    assert main(["list", "mnist"]) == 2
