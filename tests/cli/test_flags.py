"""Which flags there are, and how their values are read and checked."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import python

from algoperf import InputError, files
from algoperf.cli import flags
from algoperf.cli.main import main
from algoperf.comparison.settings import CompareSettings
from algoperf.harness.settings import RunSettings
from algoperf.scoring.settings import ScoreSettings

FLAGS = {
    "run": """
        framework workload submission_path optimizer scale rules config tuning_ruleset
        tuning_search_space hparams num_tuning_trials hparam_start_index hparam_end_index rng_seed
        max_global_steps max_epochs max_time_sec stop_at_validation_target eval_splits count_passes
        skip_evals data_dir imagenet_v2_data_dir librispeech_tokenizer_vocab_path
        pytorch_eval_num_workers experiment_dir experiment_name append_timestamp overwrite use_wandb
        resume_last_run allow_code_change save_checkpoints checkpoint_period_sec
        save_intermediate_checkpoints micro_batches pmap torch_compile set_pytorch_max_split_size
        profile capture_jax_trace engine nproc num_gpus gpu_ids precision nnodes node_rank
        master_addr master_port dist_backend dist_timeout_sec""",
    "compare": """
        algorithms workloads framework scale rules tuning_ruleset search_spaces hparams studies
        trials vary rng_seed cost margin experiment_dir dry_run check jobs gpus_per_trial prune
        hang_sec eval_splits executor slurm_partition slurm_cpus slurm_mem_gb slurm_time_min
        slurm_option data_dir imagenet_v2_data_dir librispeech_tokenizer_vocab_path config
        precision micro_batches allow_code_change""",
    "cost": """
        algorithms workloads framework hparams batch_size period memory_gib engine rules config
        precision torch_compile""",
    "check": """
        framework workloads tuning_ruleset data_dir submission_path optimizer tuning_search_space
        hparams rules micro_batches pmap""",
    "score": """
        include_submissions exclude_submissions workloads with_published rules tuning_ruleset
        baseline cost margin allow_unequal strict as_published output_dir report
        submission_directory self_tuning_ruleset compute_performance_profiles""",
    "calibrate": """
        workload framework baseline trials trial_sec attempts seeds rng_seed write experiment_dir
        jobs gpus_per_trial hang_sec data_dir""",
    "data": "scale set data_dir archives allow_other_data",
    "conform": "framework check",
    "new": "framework",
    "list": "",
}


def run_settings(**values):
    return RunSettings(**{"framework": "jax", "workload": "mnist"} | values)


@pytest.mark.parametrize("command", FLAGS)
def test_the_list_of_flags(command, capsys):
    """Flags are public: a new one must be kept for good, and an old one may never go."""
    assert main([command, "--help"]) == 0
    shown = re.findall(r"^  --(?:\[no\])?(\w+)", capsys.readouterr().out, re.MULTILINE)
    assert sorted(shown) == sorted(FLAGS[command].split())


def test_no_commands_help_loads_numpy():
    script = f"""
import sys
from algoperf.cli.main import main
for command in {list(FLAGS)}:
    main([command, "--help"])
print("numpy" in sys.modules)
"""
    assert python("-c", script).stdout.splitlines()[-1] == "False"


@pytest.mark.parametrize(
    ("name", "given", "held"),
    [
        ("data_dir", Path("a/b"), "a/b"),
        ("data_dir", None, "~/data"),
        ("precision", "", None),
        ("max_global_steps", 1e3, 1000),
        ("rng_seed", np.int64(2**62 + 1), 2**62 + 1),
        ("max_epochs", np.float32(0.5), 0.5),
        ("max_time_sec", 5, 5),
        ("overwrite", 1, True),
        ("config", "a=1", ("a=1",)),
        ("gpu_ids", [2, 0], [2, 0]),
        ("hparams", {"lr": 1}, {"lr": 1}),
    ],
)
def test_python_callers_may_give_related_types(name, given, held):
    value = getattr(run_settings(**{name: given}), name)
    assert (value, type(value)) == (held, type(held))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"overwrite": "false"}, "--overwrite takes true or false, not 'false'"),
        ({"max_global_steps": 2.5}, "--max_global_steps takes a whole number"),
        ({"max_epochs": "2"}, "--max_epochs takes a number"),
        ({"max_time_sec": float("inf")}, "--max_time_sec must be above 0"),
        ({"experiment_name": 3}, "--experiment_name takes text"),
        ({"scale": ""}, "Unknown --scale"),
        ({"gpu_ids": ""}, "distinct numbers"),
    ],
)
def test_a_wrong_value_from_python_is_named(values, message):
    with pytest.raises(InputError, match=message):
        run_settings(**values)


def test_names_may_be_repeated_or_joined_by_commas():
    values, _ = flags.parse(ScoreSettings, ["--workloads=wmt, ogbg", "--workloads", "mnist,wmt,"])
    assert ScoreSettings(**values).workloads == ("wmt", "ogbg", "mnist")
    with pytest.raises(InputError, match="Did you mean 'hardware'"):
        ScoreSettings(allow_unequal="data,hardwar")


def test_the_last_value_of_a_flag_wins_and_others_stay_unset():
    arguments = ["a", "--trials=2", "--nocheck", "b", "-trials", "3"]
    assert flags.parse(CompareSettings, arguments) == ({"trials": 3, "check": False}, ["a", "b"])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["--experiment_name=é\n", "\N{EM DASH}\n--profile"])
def test_text_that_is_not_utf_8_is_refused(tmp_path, encoding, text):
    (path := tmp_path / "flags").write_text(text, encoding)
    with pytest.raises(InputError, match=re.escape(f"{path} is not UTF-8 text. Save it as UTF-8.")):
        flags.parse(RunSettings, [f"--flagfile={path}"])


def test_zero_bytes_that_a_crash_left_at_the_end_are_not_taken_for_utf_16(tmp_path):
    (path := tmp_path / "log").write_bytes(b"a,b\r\n1,2\r3,\0\0")
    assert files.read_text(path) == "a,b\n1,2\n3,\0\0"
