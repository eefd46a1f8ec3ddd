import json
import math
import sys

import pytest
from support import both_frameworks, python, read_json, read_rows, runner

import algoperf
from algoperf import InputError
from algoperf.runlog.measurements import TrialLog

LOGGING = {
    "top": "import torch",
    "update": """
        metrics = {"loss": torch.tensor(0.5, requires_grad=True) * global_step, "huge": 1e300}
        workload.metrics_logger.append_scalar_metrics(metrics, global_step)
    """,
}


@both_frameworks
def test_the_files_of_a_trial(flags, framework):
    (result,) = algoperf.run(**flags | {"framework": framework}, config=["model.width=4"])
    assert result.folder == flags["experiment_dir"] / f"test/mnist_{framework}/trial_1"
    evals = read_rows(result.folder / "eval_measurements.csv")
    assert set(evals[0]) == {
        *("global_step", "examples", "score", "total_duration", "preemption_count"),
        *(f"accumulated_{x}_time" for x in ("submission", "data_selection", "eval", "logging")),
        *(
            f"{split}/{x}"
            for split in ("train", "validation", "test")
            for x in ("accuracy", "loss")
        ),
        *("validation/num_examples", "test/num_examples"),
    }
    assert evals == read_rows(result.folder / "measurements.csv")
    assert read_json(result.folder / "hparams.json")["learning_rate"] == 0.001308209823469072
    assert read_json(result.folder / "flags_0.json")["config"] == ["model.width=4"]
    meta_data = read_json(result.folder / "meta_data_0.json")
    expected = {
        "format_version": 1,
        "rng_seed": 0,
        "workload.step_hint": 12,
        "workload.model.width": 4,
        "scale": "smoke",
        "rules": "v1.0",
        "data": "generated",
        "overrides": {"model.width": 4},
        "official": False,
    }
    assert expected.items() <= meta_data.items()
    machine = {"python_version", "os_platform", "cpu_model_name", "cpu_count", "precision"}
    assert all(meta_data[name] for name in machine)
    assert {"gpu_model_name", "gpu_count", "git_commit_hash"} <= meta_data.keys()


def test_a_submissions_rows_join_the_evals_with_empty_cells(own):
    (result,) = algoperf.run(**own(**LOGGING), max_global_steps=3)
    rows = read_rows(result.folder / "measurements.csv")
    assert [(row["global_step"], row["loss"], bool(row["score"])) for row in rows] == [
        ("0", "0.0", False),
        ("1", "", True),
        ("1", "0.5", False),
        ("2", "1.0", False),
        ("3", "", True),
    ]


def test_fault_11_a_row_is_appended_and_only_a_new_column_rewrites(tmp_path):
    log, path = TrialLog(tmp_path), tmp_path / "measurements.csv"

    def write(**metrics):
        log.append_scalar_metrics(metrics, log.rows_written)
        log.flush()

    write(a=1)
    with path.open() as following:
        following.read()
        write(a=2)
        assert following.read() == "2,1\n"
    write(b='x,"y"\n')
    assert read_rows(path)[1:] == [
        {"a": "2", "global_step": "1", "b": ""},
        {"a": "", "global_step": "2", "b": 'x,"y"\n'},
    ]


def test_measurements_that_a_spreadsheet_saved_are_refused_before_anything_is_rewritten(own):
    flags = own(**LOGGING)
    (part,) = algoperf.run(**flags, max_global_steps=3)
    path = part.folder / "measurements.csv"
    text, rows = path.read_text(), read_rows(path)

    def contents():
        return {file: file.read_bytes() for file in part.folder.rglob("*") if file.is_file()}

    for saved in (text.replace(",", ";").replace(".", ",").encode(), text.encode("utf-16")):
        path.write_bytes(saved)
        before = contents()
        with pytest.raises(InputError, match=f"{path}.*semicolons.*Save it as UTF-8, with commas"):
            algoperf.run(**flags, resume_last_run=True)
        assert contents() == before

    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    algoperf.run(**flags, resume_last_run=True, max_global_steps=5)
    resumed = read_rows(path)
    assert len(resumed) > len(rows)
    assert all(old.items() <= new.items() for old, new in zip(rows, resumed, strict=False))


def test_a_resume_keeps_a_note_that_was_saved_in_another_encoding(own):
    flags = own(**LOGGING)
    (part,) = algoperf.run(**flags, max_global_steps=3)
    path = part.folder / "measurements.csv"
    headings, first, *rest = path.read_text().splitlines()
    lines = [f"größe,{headings}", f"1,{first}", *(f"zählt,{line}" for line in rest), ""]
    path.write_text("\n".join(lines), encoding="cp1252")
    (resumed,) = algoperf.run(**flags, resume_last_run=True, max_global_steps=5)
    assert resumed.error is None
    kept = path.read_text(encoding="cp1252").splitlines()
    assert len(kept) > len(lines) and all(map(str.startswith, kept, lines))


READ_EVENTS = """
import json, sys
sys.modules["tensorboard.compat.notf"] = sys.modules["tensorflow"] = None
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
tags = events.Tags()["scalars"]
print(json.dumps({tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in tags}))
"""


def test_tensorboard_reads_each_row_once_after_a_resume(own):
    flags = own(**LOGGING) | {"config": ["step_hint=200", "eval_period_steps=100"]}
    algoperf.run(**flags, max_global_steps=100)
    (result,) = algoperf.run(**flags, resume_last_run=True)
    scalars = json.loads(python("-c", READ_EVENTS, result.folder).stdout)
    assert scalars["loss"] == [[step, step / 2] for step in range(300)]
    assert scalars["huge"][0] == [0, math.inf]
    assert scalars["validation/num_examples"] == [[1, 40], [100, 40], [200, 40], [300, 40]]


@pytest.mark.slow
def test_wandb_offline(flags):
    finished = runner(flags | {"use_wandb": True}, env={"WANDB_MODE": "offline"})
    assert finished.returncode == 0
    (log,) = flags["experiment_dir"].glob("test/*/trial_1/wandb/offline-run-*/*.wandb")
    last = read_rows(log.parents[2] / "eval_measurements.csv")[-1]
    assert b"validation/loss" in log.read_bytes()
    assert last["validation/loss"].encode() in log.read_bytes()


def test_a_missing_extra_is_named(flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=r"pip install '\.\[wandb\]'"):
        algoperf.run(**flags, use_wandb=True)
    monkeypatch.setitem(sys.modules, "flax", None)
    with pytest.raises(InputError, match=r"pip install '\.\[jax\]'"):
        algoperf.run(**flags | {"framework": "jax"})
