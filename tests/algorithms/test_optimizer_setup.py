"""What the harness decides for an optimizer: which parameters it gets, and what goes around it."""

import pytest
from bare_loops import DATA, assert_ends_alike, through_the_harness
from own_files import write_workload
from support import read_json, runner

import algoperf
from algoperf import InputError


def test_what_was_decided_is_printed_and_can_be_overridden(flags, caplog):
    flags |= {"optimizer": "torch.optim.Muon", "max_global_steps": 2, "overwrite": True}
    with caplog.at_level("INFO", "absl"):
        algoperf.run(**flags)
    assert "runs with param_form=matrices, adamw_lr=0.3 x lr" in caplog.text
    (result,) = algoperf.run(**flags, hparams="adamw_lr=0.01")
    assert result.provenance["optimizer_setup"] == "param_form=matrices"
    with pytest.raises(InputError, match=r"(?s)Muon cannot take a step here.*def make\(params"):
        algoperf.run(**flags, hparams="param_form=all")
    with pytest.raises(InputError, match="adamw_lr would have no effect"):
        algoperf.run(**flags | {"optimizer": "torch.optim.SGD"}, hparams="adamw_lr=0.01")


def test_a_misspelt_keyword_is_caught_behind_kwargs(flags):
    with pytest.raises(InputError, match="Did you mean 'cautious'"):
        algoperf.run(**flags, optimizer="pytorch_optimizer.Lion", hparams="cautios=true")


def test_a_factory_that_names_the_model_gets_it(flags, mine, seen):
    path = mine("""
        import torch

        def make(params, model, lr=0.1):
            seen.append([*map(id, params)] == [*map(id, model.parameters())])
            return torch.optim.SGD(params, lr)
    """)
    (result,) = algoperf.run(**flags, optimizer=f"{path}:make")
    assert result.error is None and set(seen) == {True}


MATRICES_ONLY = """
import torch

class Plain(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {{"lr": lr}})

    def step(self):
        for p in self.param_groups[0]["params"]:
            {check}
            p.data {assignment} self.param_groups[0]["lr"] * p.grad
"""


def test_kernels_train_whether_or_not_the_optimizer_assigns_to_data(tmp_path, mine):
    ends = []
    for name, assignment in {"a.py": "-=", "b.py": "= p.data -"}.items():
        path = mine(MATRICES_ONLY.format(check="assert p.ndim == 2", assignment=assignment), name)
        ends.append(through_the_harness(tmp_path, f"{path}:Plain", "pytorch", {})[0])
    assert_ends_alike(ends[0], list(ends[1].last_weights.values()))


def test_a_slip_in_the_code_for_vectors_does_not_hand_them_to_adamw(flags, mine):
    path = mine(MATRICES_ONLY.format(check="p.ndim == 2 or p.gard", assignment="-="))
    (result,) = algoperf.run(**flags, optimizer=f"{path}:Plain")
    assert "no attribute 'gard'" in result.error


def test_one_that_only_fails_on_scalars_still_trains_everything(flags, mine):
    flags |= {"workload": "finewebedu_lm", "overwrite": True}
    results = []
    for name, check in {"a.py": "pass", "b.py": "p.size(0)"}.items():
        path = mine(MATRICES_ONLY.format(check=check, assignment="= p.data -"), name)
        results += algoperf.run(**flags, optimizer=f"{path}:Plain")
    assert results[1].provenance["optimizer_setup"] == "param_form=no_scalars"
    assert results[0].best_value == results[1].best_value


def test_no_parameter_is_trained_twice(flags):
    with pytest.raises(InputError, match="AdamW would train those parameters too"):
        algoperf.run(**flags, optimizer="pytorch_optimizer.AdamMini", hparams="param_form=matrices")


def test_a_wrapper_that_only_loads_the_inner_state_gets_adamw(flags):
    (result,) = algoperf.run(**flags, optimizer="pytorch_optimizer.OrthoGrad", max_global_steps=1)
    assert result.provenance["optimizer_setup"] == "inner=torch.optim.AdamW"


@pytest.mark.parametrize(
    ("point", "shares"),
    [
        ({}, [1, 1, 1]),
        ({"warmup_factor": 0}, [1, 1, 1]),
        ({"schedule": "constant"}, [1, 1, 1]),
        ({"warmup_factor": 0.5}, [1 / 12, 1, 1]),
        ({"schedule": "linear"}, [1, 1 / 2, 1 / 12]),
        ({"total_steps": 5, "warmup_factor": 0}, [1, 1 / 2, 0.01704]),
    ],
)
def test_only_what_is_asked_for_goes_on_top_of_its_own_schedule(flags, mine, seen, point, shares):
    path = mine("""
        import torch

        def make(params, total_steps, lr=1.0):
            optimizer = torch.optim.SGD(params, lr)
            optimizer.register_step_pre_hook(lambda x, *_: seen.append(x.param_groups[0]["lr"]))
            return optimizer
    """)
    flags |= {"config": "validation_target_value=2", "hparams": point or None}
    algoperf.run(**flags, optimizer=f"{path}:make")
    assert [seen[-12], seen[-6], seen[-1]] == pytest.approx(shares, rel=1e-3)


def test_a_factory_may_choose_its_optimizer_by_a_word(flags, mine):
    path = mine("""
        import torch

        def make(params, optimizer, lr=0.1):
            return getattr(torch.optim, optimizer.upper())(params, lr)
    """)
    (result,) = algoperf.run(**flags, optimizer=f"{path}:make", hparams="optimizer=sgd")
    assert result.error is None and "optimizer_setup" not in result.provenance


BAG = """
def model():
    net = nn.Sequential(nn.EmbeddingBag(20, 4, sparse={sparse}), nn.Dropout(0.5), nn.Linear(4, 2))
    net.spare = nn.Parameter(torch.zeros(3))
    return net
"""


def test_muon_leaves_a_model_with_no_hidden_matrix_to_adamw(flags, tmp_path):
    flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=False))
    flags |= {"tuning_search_space": "none", "hparams": "lr=0.01", "overwrite": True}
    ours, theirs = (algoperf.run(**flags, optimizer=name)[0] for name in ("muon", "adamw"))
    assert ours.error is None and ours.best_value == theirs.best_value
    (result,) = algoperf.run(**flags, optimizer="torch.optim.Muon")
    assert "AdamW trains the whole model" in result.provenance["optimizer_setup"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_sparse_gradient_is_clipped_as_a_dense_one(flags, tmp_path, precision):
    flags |= {"optimizer": "torch.optim.SGD", "precision": precision, "overwrite": True}
    losses = []
    for sparse, clip in ((True, 0.1), (False, 0.1), (False, 100)):
        flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=sparse))
        (result,) = algoperf.run(**flags, hparams=f"lr=0.5,grad_clip={clip}")
        losses.append(result.best_value)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5) != losses[2]


NOISY = """
import os, pathlib, torch

class Noisy(torch.optim.SGD):
    def step(self, closure=None):
        super().step(closure)
        params = self.param_groups[0]["params"]
        for param in params:
            param.data.add_(torch.randn_like(param), alpha=1e-3)
        path = pathlib.Path(__file__).with_name(f"rank_{os.environ['RANK']}.json")
        path.write_text(str([param.tolist() for param in params]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("closure", ["none", "only"])
def test_two_ranks_stay_alike_with_an_unused_parameter_and_random_steps(flags, tmp_path, closure):
    (tmp_path / "noisy.py").write_text(NOISY)
    flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=False))
    flags |= {"optimizer": tmp_path / "noisy.py:Noisy", "hparams": f"closure={closure}"}
    finished = runner(flags, ranks=2)
    assert finished.returncode == 0, finished.stderr
    assert read_json(tmp_path / "rank_0.json") == read_json(tmp_path / "rank_1.json")
