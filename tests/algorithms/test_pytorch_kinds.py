"""One PyTorch optimizer of each kind, by name alone, against the loop that its authors document."""

import contextlib
import functools

import heavyball
import muon
import pytest
import pytorch_optimizer
import schedulefree
import torch
from bare_loops import PLAIN, STEP_HINT, assert_ends_alike, through_the_harness

from algoperf.engines.pytorch.process import some_process_group


@pytest.fixture(autouse=True)
def uncompiled():
    """heavyball would compile for minutes."""
    with torch.compiler.set_stance("force_eager"):
        yield


def usual(optimizer, closure):
    closure()
    for each in optimizer if isinstance(optimizer, list) else [optimizer]:
        each.step()


def split(model):
    """These Muons take no kernels, so that one is a matrix which shares the kernel's memory."""
    kernel, matrix = model.conv.weight, model.hidden.weight
    flat = torch.nn.Parameter(kernel.detach().flatten(1))
    kernel.register_post_accumulate_grad_hook(lambda x: setattr(flat, "grad", x.grad.flatten(1)))
    return [flat, matrix], [x for x in model.parameters() if x is not kernel and x is not matrix]


def torch_muon(model):
    hidden, rest = split(model)
    adamw = torch.optim.AdamW(rest, 0.003, (0.9, 0.95), weight_decay=0.1)
    return [torch.optim.Muon(hidden, 0.01), adamw]


def grouped_muon(model):
    hidden, rest = split(model)
    groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
    return muon.MuonWithAuxAdam(groups)


def with_graph(optimizer, closure):
    closure(create_graph=True)
    optimizer.step()


def two_passes(optimizer, closure):
    closure()
    optimizer.first_step(zero_grad=True)
    closure()
    optimizer.second_step(zero_grad=True)


def schedule_free(model):
    optimizer = schedulefree.ScheduleFreeWrapper(torch.optim.SGD(model.parameters(), 0.1))
    optimizer.train()
    return optimizer


def of_parameters(make, *arguments, **keywords):
    return lambda model: make(model.parameters(), *arguments, **keywords)


PYTORCH = {
    "torch.optim.Muon": (
        PLAIN | {"lr": 0.01},
        "param_form=matrices, adamw_lr=0.3 x lr",
        torch_muon,
        usual,
    ),
    "muon.MuonWithAuxAdam": (
        PLAIN,
        "param_form=groups, process_group=True, adamw_lr=0.015 x lr",
        grouped_muon,
        usual,
    ),
    "pytorch_optimizer.SophiaH": (
        PLAIN | {"update_period": 3},
        "create_graph=True",
        of_parameters(pytorch_optimizer.SophiaH, update_period=3),
        with_graph,
    ),
    "pytorch_optimizer.AdamMini": (
        PLAIN | {"lr": 0.01},
        None,
        lambda model: pytorch_optimizer.AdamMini(model, 0.01),
        usual,
    ),
    "pytorch_optimizer.AliG": (
        {},
        "closure=only",
        of_parameters(pytorch_optimizer.AliG),
        lambda optimizer, closure: optimizer.step(closure),
    ),
    "pytorch_optimizer.Ranger21": (
        {},
        "num_iterations=the length of the schedule",
        of_parameters(pytorch_optimizer.Ranger21, num_iterations=STEP_HINT),
        usual,
    ),
    "pytorch_optimizer.SAM": (
        PLAIN | {"inner": "torch.optim.SGD", "lr": 0.1, "momentum": 0.5},
        "inner=torch.optim.SGD, closure=extra",
        of_parameters(pytorch_optimizer.SAM, torch.optim.SGD, lr=0.1, momentum=0.5),
        two_passes,
    ),
    "pytorch_optimizer.Lookahead": (
        PLAIN | {"k": 3},
        "inner=torch.optim.AdamW",
        lambda model: pytorch_optimizer.Lookahead(torch.optim.AdamW(model.parameters()), k=3),
        usual,
    ),
    "schedulefree.ScheduleFreeWrapper": (
        PLAIN | {"lr": 0.1},
        "inner=torch.optim.SGD, inner_beta1=0",
        schedule_free,
        usual,
    ),
    "pytorch_optimizer.Lion": (
        PLAIN | {"cautious": True},
        None,
        of_parameters(pytorch_optimizer.Lion, cautious=True),
        usual,
    ),
    "heavyball.SOAP": (PLAIN, None, of_parameters(heavyball.SOAP), usual),
}


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("name", PYTORCH)
def test_a_pytorch_optimizer_steps_as_in_a_bare_loop(tmp_path, name):
    point, setup, make, step = PYTORCH[name]
    run, code, batches = through_the_harness(tmp_path, name, "pytorch", point)
    assert run.result.provenance.get("optimizer_setup") == setup
    model = code["model"]()
    model.load_state_dict({key: torch.tensor(x) for key, x in run.first_weights.items()})

    def closure(batch, create_graph=False):
        model.zero_grad()
        with torch.enable_grad():
            loss = code["loss"](model(batch[0]), batch[1]).mean()
            loss.backward(create_graph=create_graph)
        return loss

    with some_process_group() if name.startswith("muon") else contextlib.nullcontext():
        optimizer = make(model)
        for batch in batches:
            step(optimizer, functools.partial(closure, [*map(torch.tensor, batch)]))
    assert_ends_alike(run, [param.numpy(force=True) for param in model.parameters()])
