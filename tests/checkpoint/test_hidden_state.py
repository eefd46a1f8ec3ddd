"""Wherever an optimizer keeps its state, a resume is exact, or it is refused."""

import pytest
from support import DATA_DIR, curve, eval_rows, read_json

import algoperf
from algoperf import InputError
from algoperf.harness.rehearsal import exactness

ADAM = """
import itertools, torch

@torch.no_grad()
def adam(optimizer, t, state_of=None):
    for group in optimizer.param_groups:
        for param in group["params"]:
            state = state_of(param) if state_of else optimizer.state[param]
            m = state.setdefault("m", torch.zeros_like(param)).lerp_(param.grad, 0.1)
            v = state.setdefault("v", torch.zeros_like(param)).lerp_(param.grad**2, 0.001)
            param.addcdiv_(m, (v / (1 - 0.999**t)).sqrt() + 1e-8, value=-group["lr"] / (1 - 0.9**t))

class Base(torch.optim.Optimizer):
    def __init__(self, params, lr=0.002):
        super().__init__(params, {"lr": lr})
        self.t, self.buffers, self.count = 0, {}, itertools.count(1)

class Wrapper:
    def __init__(self, params, lr=0.002):
        self.inner = torch.optim.AdamW(params, lr)
        self.param_groups = self.inner.param_groups
        self.t, self.slow = 0, [each.detach().clone() for each in params]
    def state_dict(self): return self.inner.state_dict()
    def load_state_dict(self, state): self.inner.load_state_dict(state)
    @torch.no_grad()
    def step(self):
        self.inner.step()
        self.t += 1
        if self.t % 5 == 0:
            for slow, param in zip(self.slow, self.param_groups[0]["params"]):
                param.copy_(slow.lerp_(param, 0.8))
"""


def stepping(body, top=""):
    code = (
        ADAM.replace(", itertools.count(1)", ", None") if "self.count" not in body + top else ADAM
    )
    return f"{code}\n{top}\nclass Mine(Base):\n    def step(self):\n        {body}\n"


def keyed(key):
    return stepping(
        f"self.t += 1; adam(self, self.t, lambda p: self.buffers.setdefault({key}, {{}}))"
    )


CLOSURE = """
def counter():
    t = 0
    def advance():
        nonlocal t
        t += 1
        return t
    return advance
"""
IN_STATE_DICT = """
def state_dict(self):
    self.count = itertools.count(t := next(self.count))
    return torch.optim.Optimizer.state_dict(self) | {"t": t}
def load_state_dict(self, state):
    torch.optim.Optimizer.load_state_dict(self, state)
    self.count = itertools.count(state["t"])
Base.state_dict, Base.load_state_dict = state_dict, load_state_dict
"""
EXACT = {
    "an attribute": stepping("self.t += 1; adam(self, self.t)"),
    "a global": stepping("global T; T += 1; adam(self, T)", "T = 0"),
    "a new global": stepping("t = globals()['T'] = globals().get('T', 0) + 1; adam(self, t)"),
    "a global list": stepping("T.append(0); adam(self, len(T))", "T = []"),
    "a class attribute": stepping("Base.T += 1; adam(self, Base.T)", "Base.T = 0"),
    "a function's attribute": stepping("adam.t += 1; adam(self, adam.t)", "adam.t = 0"),
    "a default": stepping("adam(self, more())", "def more(t=[]): t.append(0); return len(t)"),
    "a global closure": stepping("adam(self, more())", f"{CLOSURE}\nmore = counter()"),
    "a closure": stepping("adam(self, self.more())", CLOSURE)
    .replace("self.t,", "self.more, self.t,", 1)
    .replace("= 0, {}", "= counter(), 0, {}"),
    "keyed by id": keyed("id(p)"),
    "keyed by id and name": keyed("(id(p), 'adam')"),
    "keyed by data_ptr": keyed("p.data_ptr()"),
    "a global, keyed by id": stepping(
        "self.t += 1; adam(self, self.t, lambda p: S.setdefault(id(p), {}))", "S = {}"
    ),
    "on the parameters": stepping("self.t += 1; adam(self, self.t, lambda p: vars(p))"),
    "only its state_dict": stepping("adam(self, next(self.count))", IN_STATE_DICT),
    "beyond its state_dict": ADAM + "Mine = Wrapper",
    "modes": "from schedulefree import AdamWScheduleFree as Mine",
    "a library's wrapper": "import torch, pytorch_optimizer\n"
    "def Mine(params, lr=0.002): return pytorch_optimizer.Lookahead(torch.optim.Adam(params, lr))",
}
LOST = {
    "an iterator": stepping("adam(self, next(self.count))"),
    "a global iterator": stepping("adam(self, next(T))", "T = itertools.count(1)"),
    "another module": stepping("torch.T += 1; adam(self, torch.T)", "torch.T = 0"),
    "keyed by text": keyed("str(id(p))"),
}


@pytest.fixture
def train(flags, mine):
    def train(code, **others):
        chosen = {"optimizer": f"{mine(code)}:Mine", "eval_splits": "validation"}
        (result,) = algoperf.run(**flags | chosen | others)
        assert result.error is None
        return result

    return train


def require_exact(train, code):
    whole = curve(train(code, experiment_name="whole").folder)
    train(code, max_global_steps=4)
    train(code, max_global_steps=8, resume_last_run=True)
    assert curve(train(code, resume_last_run=True).folder) == whole


@pytest.mark.parametrize("name", EXACT)
def test_it_resumes_exactly(train, monkeypatch, name):
    """Without the rehearsal, which takes seconds. The next test has it."""
    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal("", ("count",)))
    require_exact(train, EXACT[name])


@pytest.mark.slow_cases(*(name for name in EXACT if name != "only its state_dict"))
@pytest.mark.parametrize("name", EXACT)
def test_the_rehearsal_finds_so_once(train, caplog, name):
    caplog.set_level("INFO", "absl")
    require_exact(train, EXACT[name])
    assert caplog.text.count("Checking on a short trial") == 1
    assert "could not be checked" not in caplog.text


@pytest.mark.slow_cases("iterator", "text")
@pytest.mark.parametrize("name", LOST)
def test_otherwise_run_says_why_it_cannot(train, name):
    part = train(LOST[name], max_global_steps=4)
    with pytest.raises(InputError, match=r"cannot go on exactly.*ended with other weights"):
        train(LOST[name], resume_last_run=True)
    assert read_json(part.folder / "result.json")["global_step"] == 4


@pytest.mark.slow
def test_in_jax_too(own):
    update = """
        import jax
        scale = 1 - 0.01 / next(optimizer_state["count"])
        current_param_container = jax.tree.map(lambda x: x * scale, current_param_container)
    """
    flags = own(
        init="import itertools; optimizer_state['count'] = itertools.count(1)", update=update
    )
    algoperf.run(**flags | {"framework": "jax"}, max_global_steps=4)
    with pytest.raises(
        InputError, match=r"lacks the count at state\['optimizer_state'\]\['count'\]"
    ):
        algoperf.run(**flags | {"framework": "jax"}, resume_last_run=True)


def test_what_the_rehearsal_never_met_is_not_taken_on_trust(own, monkeypatch):
    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal())
    flags = own(update="if global_step == 2: optimizer_state['late'] = iter(range(9))")
    algoperf.run(**flags, max_global_steps=4)
    with pytest.raises(InputError, match="lacks the range_iterator"):
        algoperf.run(**flags, resume_last_run=True)


@pytest.mark.slow
def test_a_comparison_starts_such_a_trial_again(mine, tmp_path):
    crash = "assert self.t < 6 or not os.path.exists(MARK); self.t += 1; "
    top = f"import os\nMARK = {str(mark := tmp_path / 'mark')!r}"
    algorithm = f"mine={mine(stepping(crash + 'adam(self, next(self.count))', top))}:Mine"
    study = {"workloads": "mnist", "scale": "smoke", "tuning_ruleset": "external", "check": False}
    study |= {"studies": 1, "trials": 1, "data_dir": DATA_DIR}
    algoperf.compare(algorithm, **study, experiment_dir=tmp_path / "whole")
    mark.touch()
    algoperf.compare(algorithm, **study, experiment_dir=tmp_path / "cut")
    mark.unlink()
    algoperf.compare(algorithm, **study, experiment_dir=tmp_path / "cut")
    whole, cut = (next(tmp_path.glob(f"{x}/mine/*/*/trial_1")) for x in ("whole", "cut"))
    assert curve(cut) == curve(whole)
    assert {row["preemption_count"] for row in eval_rows(cut)} == {1}


def test_globals_that_go_with_a_cache_are_missed(train, monkeypatch):
    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal())
    code = stepping("global T, F; T += 1; F = lambda: T; adam(self, F())", "T = 0")
    train(code, max_global_steps=4)
    with pytest.raises(InputError, match=r"lacks the variable \w+\.T"):
        train(code, resume_last_run=True)
