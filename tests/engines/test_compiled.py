"""What rules v1.0 compile, compiled for the CPU."""

import pytest
from support import eval_rows, read_json, runner

from algoperf.definitions import load_definition
from algoperf.rules import RULES

MODELS = {"fastmri", "finewebedu_lm", "imagenet_resnet", "imagenet_vit", "wmt"}
LOSSES = {"fastmri", "finewebedu_lm", "imagenet_vit", "librispeech_deepspeech", "ogbg", "wmt"}

# Counts the graphs that were compiled, and takes dropout's masks from the eager generator.
OBSERVED = """
import atexit, os, pathlib, torch._dynamo.utils, torch._inductor.config
from algoperf.algorithms import pytorch_submission

torch._inductor.config.fallback_random = True
submission = pytorch_submission(torch.optim.SGD, lr=0.01, dropout_rate=0.1)

def count():
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    pathlib.Path(__file__).with_name("graphs").write_text(str(graphs))

atexit.register(count)
"""


def test_the_models_and_losses_are_those_of_the_reference():
    definitions = [load_definition(name) for name in RULES["v1.0"].workloads]
    assert {each.name for each in definitions if each.torch_compile} == MODELS
    assert {each.name for each in definitions if each.get("gpu", {}).get("compile_loss")} == LOSSES
    assert not load_definition("imagenet_vit", rules="v0.6").torch_compile


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("workload", sorted(MODELS | LOSSES | {"mnist", "cifar"}))
@pytest.mark.slow
def test_a_compiled_trial_trains_and_evaluates_as_an_eager_one(flags, tmp_path, workload, ranks):
    """Under DDP an eval calls the plain model, so it takes one rank to compile eval mode."""
    (tmp_path / "mine.py").write_text(OBSERVED)
    flags |= {"workload": workload, "submission_path": tmp_path / "mine.py"}
    flags |= {"tuning_ruleset": "self", "max_global_steps": 3, "eval_splits": "validation"}
    curves = []
    for compiles in (False, True):
        finished = runner(
            flags | {"torch_compile": compiles, "experiment_name": compiles}, ranks=ranks
        )
        assert finished.returncode == 0, finished.stderr
        folder = flags["experiment_dir"] / f"{compiles}/{workload}_pytorch/trial_1"
        assert read_json(folder / "meta_data_0.json")["torch_compile"] == compiles
        assert (int((tmp_path / "graphs").read_text()) > 0) == compiles
        loss = "validation/ctc_loss" if "speech" in workload else "validation/loss"
        curves.append([row[loss] for row in eval_rows(folder)])
    assert len(set(curves[0])) > 1 and curves[1] == pytest.approx(curves[0], rel=1e-4)
