"""A hyperparameter means what was typed, or it is refused."""

import json

import pytest
import pytorch_optimizer
import torch

import algoperf
from algoperf import InputError
from algoperf.algorithms.factories import Factory
from algoperf.comparison.study_file import with_study_file
from algoperf.tuning.search_space import read_point


def bare(params, lr=1, period=6, nesterov=False, mode="off", gamma=1, steps=1, extra=None): ...


def from_flag(name, text, _):
    return read_point(f"{name}={text}")


def from_json(name, text, _):
    return read_point(json.dumps({name: text}))


def from_yaml(name, text, folder):
    (folder / "study.yaml").write_text(f"algorithms: [adamw]\nhparams:\n  {name}: {text}\n")
    (assignment,) = with_study_file([str(folder / "study.yaml")], {}).hparams
    return read_point(assignment)


each_form = pytest.mark.parametrize("read", [from_flag, from_json, from_yaml])


@each_form
@pytest.mark.parametrize(
    ("make", "name", "text", "expected"),
    [
        *((torch.optim.SGD, "maximize", x, False) for x in ("no", "off", "False", "0")),
        *((torch.optim.SGD, "foreach", x, True) for x in ("yes", "ON", "true", "1")),
        (torch.optim.SGD, "weight_decay", "0.1", 0.1),
        (torch.optim.LBFGS, "max_iter", "5.0", 5),
        (torch.optim.LBFGS, "max_eval", "1e2", 100),
        (torch.optim.LBFGS, "max_eval", "none", None),
        (torch.optim.LBFGS, "lr", "0.5", 0.5),
        (pytorch_optimizer.SOAP, "precondition_frequency", "20", 20),
        (bare, "nesterov", "no", False),
        (bare, "mode", "no", "no"),
        (bare, "gamma", "0.5", 0.5),
        (bare, "extra", "no", False),
    ],
)
def test_a_value_has_the_type_of_its_argument(tmp_path, read, make, name, text, expected):
    value = Factory(make, 1).match(read(name, text, tmp_path))[1][name]
    assert value == expected and type(value) is type(expected)


@each_form
@pytest.mark.parametrize(
    ("make", "name", "text", "message"),
    [
        (torch.optim.SGD, "maximize", "maybe", "true or false"),
        (torch.optim.SGD, "maximize", "2", "true or false"),
        (torch.optim.SGD, "lr", "true", "a number"),
        (torch.optim.SGD, "lr", "-0.001", "0 or more"),
        (torch.optim.SGD, "momentum", "90", "from 0 to 1"),
        (torch.optim.Adam, "beta2", "99.9", "from 0 to 1"),
        (torch.optim.Adam, "one_minus_beta1", "-0.1", "from 0 to 1"),
        (torch.optim.Adam, "weight_decay", "-1", "0 or more"),
        (torch.optim.Adam, "eps", "tiny", "a number"),
        (torch.optim.Adam, "betas", "0.9", "a list in brackets"),
        (torch.optim.LBFGS, "max_iter", "6.53", "a whole number"),
        (pytorch_optimizer.SOAP, "precondition_frequency", "6.53", "a whole number"),
        (bare, "period", "6.53", "a whole number"),
        (bare, "steps", "1.5", "a whole number"),
        (bare, "lr", "yes", "a number"),
        (bare, "lr", "none", "a number"),
    ],
)
def test_the_impossible_is_refused(tmp_path, read, make, name, text, message):
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        Factory(make, 1).match(read(name, text, tmp_path))


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.parametrize("optimizer", ["nadamw", "template"])
@pytest.mark.parametrize("hparams", ["learning_rate=-0.001", "beta2=99.9", "learning_rate=true"])
def test_a_run_with_one_never_starts(flags, framework, optimizer, hparams):
    with pytest.raises(InputError, match="must be"):
        algoperf.run(**flags | {"framework": framework}, optimizer=optimizer, hparams=hparams)
    assert not flags["experiment_dir"].exists()


def test_a_range_cannot_set_a_whole_number(flags, space):
    ranges = {"max_iter": {"min": 2, "max": 10, "scaling": "linear"}}
    with pytest.raises(InputError, match="max_iter must be a whole number"):
        algoperf.run(**flags | space(ranges), optimizer="torch.optim.LBFGS")


def test_each_item_of_a_list_is_checked():
    with pytest.raises(InputError, match=r"betas must be from 0 to 1, not 99\.9"):
        Factory(torch.optim.Adam, 1).match(read_point("betas=(0.9,99.9)"))


def test_the_closure_may_be_none():
    assert Factory(torch.optim.SGD, 1).match(read_point("closure=none"))[0].closure == "none"


def test_a_submission_of_functions_gets_the_types_of_its_search_space(own, space, seen):
    points = [{"flag": "false", "mode": "off", "rate": 1}, {"flag": True, "mode": "a", "rate": 2}]
    odd = {"decoupled_weight_decay": True, "momentum": True, "adjust_lr": "rms", "log_lr": -3}
    odd |= {"warm": "off", "freq": 10}
    points = [point | odd for point in points]
    flags = own(init="seen.append(hyperparameters._asdict())") | space(points, 1)
    algoperf.run(**flags, hparams="other=no", max_global_steps=1)
    assert seen == [{"flag": False, "mode": "off", "rate": 1, "other": False} | odd]
    with pytest.raises(InputError, match="freq must be a whole number"):
        algoperf.run(**flags, hparams="freq=6.53")
    with pytest.raises(InputError, match="flag must be true or false, not 'never'"):
        algoperf.run(**flags, hparams="flag=never")
