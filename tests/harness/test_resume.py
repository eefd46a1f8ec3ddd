"""Real processes, killed by real signals, end where uninterrupted ones do."""

import resource
import signal

import pytest
from resume_support import SUBMISSIONS, everything
from support import (
    both_frameworks,
    checkpoint_steps,
    eval_rows,
    runner,
)

import algoperf
from algoperf import InputError
from algoperf.checkpoint import checkpoints
from algoperf.errors import StorageError


def trial_folder(flags, number=1):
    run = f"{flags['experiment_name']}/mnist_{flags['framework']}"
    return flags["experiment_dir"] / run / f"trial_{number}"


@pytest.mark.parametrize("ranks", [1, 2])
@both_frameworks
@pytest.mark.slow_cases("jax")
def test_faults_6_and_7_resume_is_exact(own, framework, ranks):
    """On real digits, across an epoch's end: killed between checkpoints, and within a write."""
    config = ["step_hint=24", "eval_period_steps=5", "num_train_examples=200"]
    flags = own(**SUBMISSIONS[framework]) | {
        "framework": framework,
        "scale": "mini",
        "config": config,
    }
    whole = flags | {"experiment_name": "whole"}
    # Forks share their server's hash seed, so one run starts cold.
    assert runner(whole, ranks=ranks, preloaded=None).returncode == 0

    assert runner(flags, ranks=ranks, env={"FAULT": "SIGKILL@8"}).returncode != 0
    flags |= {"resume_last_run": True, "rng_seed": None}
    assert runner(flags, ranks=ranks, env={"FAULT": "torn@17"}).returncode != 0
    assert checkpoint_steps(trial_folder(flags))[-1] == 15
    assert eval_rows(trial_folder(flags))[-1]["global_step"] == 20
    last = runner(flags, ranks=ranks)

    assert last.returncode == 0 and "Warning: " not in last.stderr.replace("FutureWarning: ", "")
    assert everything(trial_folder(flags)) == everything(trial_folder(whole))
    rows = eval_rows(trial_folder(flags))
    assert [row["preemption_count"] for row in rows] == [0, 0, 1, 1, 2, 2, 2, 2, 2]
    assert [row["score"] for row in rows] == sorted(row["score"] for row in rows)


@pytest.mark.parametrize(
    ("name", "step", "ranks"), [("SIGTERM", 5, 1), ("SIGINT", 7, 1), ("SIGTERM", 3, 2)]
)
@pytest.mark.slow_cases("SIGINT", "3-2")
def test_a_signal_checkpoints_and_exits(own, name, step, ranks):
    """After step 8 or 4 an eval is due: it is put off until the resume."""
    flags = own(**SUBMISSIONS["pytorch"])
    whole = flags | {"experiment_name": "whole"}
    assert runner(whole, ranks=ranks).returncode == 0
    stopped = runner(flags, ranks=ranks, env={"FAULT": f"{name}@{step}", "VICTIM": str(ranks - 1)})
    assert stopped.returncode == (128 + getattr(signal, name) if ranks == 1 else 1)
    assert checkpoint_steps(trial_folder(flags))[-1] == step + 1
    assert runner(flags | {"resume_last_run": True}, ranks=ranks).returncode == 0
    assert everything(trial_folder(flags)) == everything(trial_folder(whole))


def test_finished_trials_are_skipped_and_failed_ones_go_on(own, space, seen):
    flags = own(
        update="seen.append(global_step); assert global_step < hyperparameters.good or FIXED"
    )
    flags |= space([{"good": 99}, {"good": 6}])
    flags["submission_path"].write_text(flags["submission_path"].read_text() + "\nFIXED = False")
    before = algoperf.run(**flags)
    flags["submission_path"].write_text(flags["submission_path"].read_text() + "\nFIXED = True")
    seen.clear()
    after = algoperf.run(**flags, resume_last_run=True, allow_code_change=True)
    assert (before[1].outcome, after[1].outcome) == ("failed", "budget_spent")
    assert after[0] == before[0]
    assert seen == list(range(4, 12))


def test_a_higher_step_limit_goes_on_with_the_stored_point(flags, space):
    whole = algoperf.run(**flags | space([{"learning_rate": 0.01}]) | {"experiment_name": "whole"})
    algoperf.run(**flags | space([{"learning_rate": 0.01}]), max_global_steps=8)
    with pytest.raises(InputError, match=r"hyperparameters was .*0\.01.*, and is now .*0\.5"):
        algoperf.run(**flags | space([{"learning_rate": 0.5}]), resume_last_run=True)
    longer = space([{"learning_rate": 0.5}, {"learning_rate": 0.01}], trials=1)
    resumed = algoperf.run(**flags | longer, resume_last_run=True)
    assert resumed[0].hyperparameters == {"learning_rate": 0.01}
    assert everything(resumed[0].folder) == everything(whole[0].folder)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-100], lambda _: b""])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(flags, caplog, damage):
    (whole,) = algoperf.run(**flags | {"experiment_name": "whole"})
    (part,) = algoperf.run(**flags, max_global_steps=8)
    newest = part.folder / "checkpoint_8"
    newest.write_bytes(damage(newest.read_bytes()))
    with (part.folder / "measurements.csv").open("a") as file:
        file.write("9,72,0.0")
    algoperf.run(**flags, resume_last_run=True)
    assert "checkpoint_8 is damaged" in caplog.text
    assert (part.folder / "damaged_checkpoint_8").exists()
    assert everything(part.folder) == everything(whole.folder)
    assert [row["preemption_count"] for row in eval_rows(part.folder)] == [0, 0, 1, 1]


def test_a_full_disk_loses_no_checkpoint(own):
    """The system refuses files above a size, which the state passes at step 6."""
    flags = own(
        top="import torch",
        update="if global_step == 5: optimizer_state['large'] = torch.rand(100_000)",
    )
    flags |= {"save_intermediate_checkpoints": False}
    failed = runner(
        flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)
    )
    assert failed.returncode == 1
    assert "Cannot write" in failed.stderr and "Traceback" not in failed.stderr
    assert checkpoint_steps(trial_folder(flags)) == [1, 4]
    assert not list(trial_folder(flags).glob("*.partial"))
    (result,) = algoperf.run(**flags, resume_last_run=True)
    assert [row["preemption_count"] for row in eval_rows(result.folder)] == [0, 0, 1, 1, 1, 1]
    assert checkpoint_steps(result.folder) == [18]


def test_a_full_disk_is_never_the_submissions_failure(own):
    with pytest.raises(StorageError, match="No space left"):
        algoperf.run(**own(update="open('/dev/full', 'wb', 0).write(b'notes')"))


def test_no_checkpoints_means_starting_the_trial_again(flags):
    (part,) = algoperf.run(**flags, max_global_steps=5, save_checkpoints=False)
    assert checkpoint_steps(part.folder) == []
    algoperf.run(**flags, resume_last_run=True)
    assert [row["global_step"] for row in eval_rows(part.folder)] == [1, 4, 8, 12]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"rng_seed": 1}, "run_seed"),
        ({"scale": "mini"}, "scale"),
        ({"rules": "v0.5"}, "rules"),
        ({"config": "model.width=4"}, "overrides"),
        ({"tuning_ruleset": "self"}, "tuning_ruleset"),
        ({"optimizer": "adamw"}, "submission"),
        ({"hparams": "lr=0.5"}, "hyperparameters"),
        ({"micro_batches": 2}, "micro_batches"),
        ({"count_passes": True}, "count_passes"),
        ({"skip_evals": True}, "skip_evals"),
    ],
)
def test_resuming_another_experiment_is_refused(flags, change, field):
    (part,) = algoperf.run(**flags, max_global_steps=2)
    with pytest.raises(InputError, match=f"\n  {field} was "):
        algoperf.run(**flags | change, resume_last_run=True)
    assert not (part.folder / "flags_1.json").exists()


def test_a_later_releases_checkpoint_is_refused_and_left_alone(flags, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 4)
        (part,) = algoperf.run(**flags, max_global_steps=2)
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        algoperf.run(**flags, resume_last_run=True)
    assert checkpoint_steps(part.folder) == [1, 2]


def test_a_trial_of_another_definition_does_not_resume(flags):
    (part,) = algoperf.run(**flags, max_global_steps=2)
    path = part.folder / "meta_data_0.json"
    path.write_text(path.read_text().replace('"workload.step_hint": 12', '"workload.step_hint": 9'))
    with pytest.raises(InputError, match=r"workload\.step_hint was 9, and is now 12"):
        algoperf.run(**flags, resume_last_run=True)
