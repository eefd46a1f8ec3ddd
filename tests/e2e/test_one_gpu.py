"""The study in examples/one_gpu: planned as it is, and run shrunk on the samples."""

import json
import math
import shutil

import pytest
import yaml
from language_support import gpt2_tokenizer, write_parquet
from support import ROOT, shared

import algoperf
from algoperf import workloads
from algoperf.cli.main import main
from algoperf.comparison.plan import Plan
from algoperf.comparison.study_file import with_study_file
from algoperf.definitions import load_definition
from algoperf.definitions.fields import put

EXAMPLE = ROOT / "examples/one_gpu"
STUDY = str(EXAMPLE / "study.yaml")
SHRUNK = {
    "molpcba": {
        "batch_size": 64,
        "step_hint": 48,
        "eval_period_steps": 1,  # With an eval at each step, the budget cannot be cut.
        "eval_batch_size": 256,
        "data.standardise_atoms": True,  # So small a model learns little from the raw integers.
        "model.latent_dim": 16,
        "model.hidden_dims": [32],
        "model.num_message_passing_steps": 1,
    },
    "fineweb_slice": {
        "batch_size": 2,
        "step_hint": 12,
        "eval_period_steps": 1,
        "eval_batch_size": 4,
        "num_validation_examples": 4,
        "model.length": 16,
        "model.width": 8,
        "model.heads": 1,
        "model.mlp_width": 16,
        "model.layers": 1,
    },
}


@pytest.mark.slow
def test_the_study_plans_without_a_gpu_or_its_data(tmp_path, caplog):
    folders = f"--data_dir={tmp_path}/data", f"--experiment_dir={tmp_path}/study"
    assert main(["compare", STUDY, "muon", "--dry_run", "--nocheck", *folders]) == 0
    said = caplog.text
    assert "2 algorithms on 2 workloads" in said and "GPU-hours" in said
    assert "The data of fineweb_slice is not prepared yet (4.0 GB)" in said
    assert not list(tmp_path.iterdir())


def test_the_workloads_are_those_that_the_manual_describes():
    graphs, text = (each.definition for each in Plan(with_study_file([STUDY], {})).workloads)
    assert graphs.validation_target_value is None and text.validation_target_value is None
    assert graphs.model == load_definition("ogbg").model
    assert workloads.dataset_of(graphs).sources == workloads.ogbg.DATASETS["full"].sources
    shapes = workloads.build_workload(text, "pytorch").param_shapes.values()
    assert round(sum(math.prod(shape.shape_tuple) for shape in shapes), -6) == 30e6
    assert round(text.step_hint * text.batch_size * text.model.length, -6) == 49e6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", STUDY, "--dry_run", "--config=data.set=molpcb"], "Did you mean 'molpcba'?"),
        (["data", "prepare", "finewebedu_lm", "--set=slices"], "Did you mean 'slice'?"),
        (["data", "prepare", "mnist", "--set=slice"], "Choose from: full, mini, smoke."),
    ],
)
def test_an_unknown_set_is_refused(words, message, tmp_path, capsys):
    assert main([*words, f"--data_dir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err


def test_the_sets_are_listed_and_an_error_says_how_to_prepare_them(tmp_path, capsys):
    assert main(["data", "list", f"--data_dir={tmp_path}"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any(" slice " in line and "Hugging Face" in line for line in lines)
    assert any(" molpcba " in line and "Open Graph Benchmark" in line for line in lines)
    assert main(["data", "verify", "ogbg", "--set=molpcba", f"--data_dir={tmp_path}"]) == 2
    assert "algoperf data prepare ogbg --set=molpcba" in capsys.readouterr().err


def prepare_the_samples(folder):
    molecules, news = shared("samples/ogbg/ogbg_molbbbp"), shared("samples/wmt/ntrex")
    sentences = (news / "newstest2019-src.eng.txt").read_text().splitlines()
    write_parquet((text := folder / "text") / "news.parquet", sentences)
    shutil.copy(gpt2_tokenizer(), text)
    for name, edition, raw in ("ogbg", "molpcba", molecules), ("finewebedu_lm", "slice", text):
        flags = f"--set={edition}", f"--archives={raw}", f"--data_dir={folder}"
        assert main(["data", "prepare", name, *flags]) == 0
    return folder


def shrunk_study(folder):
    shutil.copytree(EXAMPLE, folder)
    for name, sizes in SHRUNK.items():
        variant = yaml.safe_load((path := folder / f"{name}.yaml").read_text())
        for field, value in sizes.items():
            put(variant["scales"]["mini"], field, value)
        path.write_text(yaml.safe_dump(variant))
    return folder / "study.yaml"


@pytest.mark.slow
def test_the_shrunk_study_reaches_a_verdict_on_the_samples(tmp_path):
    rates = tmp_path / "rates.json"
    rates.write_text(json.dumps([{"learning_rate": 0.02}, {"learning_rate": 0.2}]))
    scores = algoperf.compare(
        shrunk_study(tmp_path / "example"),
        "idle=torch.optim.SGD",
        search_spaces={"nadamw": str(rates)},
        hparams="idle=lr=1e-5",
        studies=3,
        gpus_per_trial=0,
        jobs=2,
        data_dir=prepare_the_samples(tmp_path / "data"),
        experiment_dir=tmp_path / "study",
    )
    baseline, idle = scores["submissions"]
    assert (baseline["targets_reached"], idle["targets_reached"]) == (2, 0)
    assert idle["speedup_bound"] == "less than" and idle["speedup"] < 1
    # Three seeds on 204 validation molecules may leave the interval wide.
    assert idle["verdict"] in ("slower", "not enough evidence")
    assert scores["workloads"]["fineweb_slice"]["target"] < 50_257
    assert {"bf16 precision", "not a workload of the benchmark"} <= set(scores["development"])
    report = (tmp_path / "study/report/report.html").read_text()
    assert "The data of fineweb_slice, molpcba is not known to be the published data." in report
