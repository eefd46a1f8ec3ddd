"""Translation and language modelling, through the whole harness."""

import math
import shutil

import jax
import pytest
from language_support import gpt2_tokenizer, write_parquet
from support import both_frameworks, eval_rows, shared

import algoperf
from algoperf.cli.main import main
from algoperf.harness.trial.evaluation import Evaluator

both_workloads = pytest.mark.parametrize("workload", ["wmt", "finewebedu_lm"])


def write_raw_sample(workload, raw):
    """NTREX's news, as the workload's raw files."""
    german, english = (
        shared(f"samples/wmt/ntrex/newstest2019-{name}.txt").read_bytes().splitlines(keepends=True)
        for name in ("ref.deu", "src.eng")
    )
    if workload == "finewebedu_lm":
        texts = [b"".join(english[start : start + 10]).decode() for start in range(0, 1997, 10)]
        write_parquet(raw / "000_00000.parquet", texts)
        shutil.copy(gpt2_tokenizer(), raw)
        return
    raw.mkdir()
    for language, kind, lines in (("de", "src", german), ("en", "ref", english)):
        (raw / f"commoncrawl.de-en.{language}").write_bytes(b"".join(lines[2:]))
        (raw / f"newstest2013.{language}").write_bytes(lines[0])
        segment = b'<seg id="1">%s</seg>\n' % lines[1].strip()
        (raw / f"newstest2014-deen-{kind}.{language}.sgm").write_bytes(segment)


@pytest.mark.slow
@both_frameworks
@both_workloads
def test_a_sample_trains_the_full_model(flags, tmp_path, framework, workload):
    write_raw_sample(workload, tmp_path / "raw")
    places = [f"--archives={tmp_path / 'raw'}", f"--data_dir={tmp_path}"]
    assert main(["data", "prepare", workload, *places]) == 0
    flags |= {"framework": framework, "workload": workload, "scale": "full", "data_dir": tmp_path}
    sizes = ("baseline_batch_size", "eval_batch_size", "num_validation_examples", "step_hint")
    rounding = ["data.eval_multiple=1"] * (workload == "finewebedu_lm")
    (result,) = algoperf.run(
        **flags,
        # Adam's state would double the memory.
        optimizer="torch.optim.SGD" if framework == "pytorch" else "optax.sgd",
        config=[*(f"{name}={2 if name == 'step_hint' else 1}" for name in sizes), *rounding],
        eval_splits="validation",
        max_global_steps=2,
        save_checkpoints=False,
    )
    assert (result.error, result.global_step) == (None, 2)
    assert "fewer examples than the definition states" in result.provenance["unofficial_because"]
    first, last = eval_rows(result.folder)
    assert math.isfinite(last[f"validation/{result.provenance['target_metric_name']}"])
    assert last["validation/loss"] < first["validation/loss"]


@pytest.mark.slow
@both_workloads
def test_jax_compiles_nothing_after_the_first_step_and_eval(flags, workload, monkeypatch, caplog):
    compiled, evaluate = [], Evaluator.evaluate

    def counted(*arguments):
        metrics = evaluate(*arguments)
        compiled.append(caplog.text.count("Compiling"))
        return metrics

    monkeypatch.setattr(Evaluator, "evaluate", counted)
    with jax.log_compiles():
        algoperf.run(**flags | {"framework": "jax", "workload": workload}, save_checkpoints=False)
    assert compiled == [compiled[0]] * 3 and compiled[0] > 0


@both_workloads
def test_micro_batches_change_nothing(flags, workload):
    def last_loss(parts):
        chosen = flags | {"workload": workload, "experiment_name": f"in {parts}"}
        (result,) = algoperf.run(**chosen, micro_batches=parts, eval_splits="validation")
        return eval_rows(result.folder)[-1]["validation/loss"]

    assert last_loss(2) == pytest.approx(last_loss(1), rel=1e-4)
