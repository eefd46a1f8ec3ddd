"""The clock's rules, on an injected clock: no test here sleeps or measures."""

import gc
import math

import fake_time
import pytest
from support import checkpoint_steps, eval_rows, read_rows

from algoperf.checkpoint import checkpoints
from algoperf.engines.pytorch.engine import PytorchEngine
from algoperf.harness.rehearsal import exactness
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.clock import Clock
from algoperf.harness.trial.evaluation import Evaluator
from algoperf.harness.trial.interrupts import Interrupts
from algoperf.runlog import measurements


@pytest.fixture
def timed(own, full_data_dir):
    """Runs at full scale, with a budget of 60 s, evals every 10 s and a target out of reach."""

    def run(flags=(), config=(), top="", **statements):
        config = ["validation_target_value=2", "eval_batch_size=64", *config]
        submission = own(top="from fake_time import spend\n" + top, **statements)
        (submission["submission_path"].parent / "space.json").write_text("[{}]")
        settings = submission | {
            "scale": "full",
            "data_dir": full_data_dir,
            "config": config,
            "tuning_ruleset": "external",
            "tuning_search_space": submission["submission_path"].parent / "space.json",
        }
        fake_time.seconds = 1000.0
        return run_trials(RunSettings(**settings | dict(flags)), now=fake_time.now)[0]

    return run


def steps_and_scores(result):
    return [(row["global_step"], row["score"]) for row in eval_rows(result.folder)]


def slow_down(monkeypatch, owner, name, seconds):
    original = getattr(owner, name)

    def slowly(*arguments):
        fake_time.spend(seconds)
        return original(*arguments)

    monkeypatch.setattr(owner, name, slowly)


def test_evals_follow_step_1_and_each_full_period_but_never_the_budget(timed):
    result = timed(update="spend(4)", config=["max_allowed_runtime_sec=62"])
    assert steps_and_scores(result) == [(1, 4), (4, 16), (7, 28), (10, 40), (13, 52)]
    assert (result.outcome, result.global_step, result.submission_time) == ("budget_spent", 16, 64)


def test_an_eval_exactly_on_the_budget_counts(timed):
    assert steps_and_scores(timed(update="spend(4)"))[-1] == (15, 60)


def test_only_the_submissions_three_functions_are_charged(timed, monkeypatch):
    slow_down(monkeypatch, Evaluator, "evaluate", 100)
    slow_down(monkeypatch, checkpoints, "_write", 7)
    result = timed(
        {"max_global_steps": 3},
        top="spend(500)",
        init="spend(500)",
        select="spend(1)",
        update="spend(2)",
        prepare="spend(0.5)",
    )
    first, last = eval_rows(result.folder)
    assert (first["score"], last["score"], last["accumulated_submission_time"]) == (3.5, 10, 10)
    assert last["accumulated_data_selection_time"] == 3
    assert (last["accumulated_eval_time"], last["accumulated_logging_time"]) == (200, 7)
    assert last["total_duration"] == 1000 + 10 + 200 + 7


def test_no_eval_if_preparing_for_it_passes_the_budget(timed):
    result = timed(update="spend(25)", prepare="spend(6)")
    assert steps_and_scores(result) == [(1, 31)]
    assert (result.outcome, result.submission_time) == ("budget_spent", 62)


@pytest.mark.parametrize(("rules", "budget"), [("v0.5", 180), ("v0.6", 90), ("v1.0", 90)])
def test_self_tuning_multiplies_the_budget(timed, rules, budget):
    flags = {"tuning_ruleset": "self", "tuning_search_space": None, "rules": rules}
    assert timed(flags, update="spend(5)").submission_time == budget


def test_fault_5_the_budget_holds_without_evals(timed, seen):
    flags = {"skip_evals": True, "save_intermediate_checkpoints": True}
    result = timed(flags, update="spend(7)", prepare="seen.append(global_step)")
    assert (result.outcome, result.global_step, seen) == ("budget_spent", 9, [])
    assert checkpoint_steps(result.folder) == [1, 3, 5, 7, 9]
    assert not (result.folder / "eval_measurements.csv").exists()


def test_fault_5_the_budget_holds_between_distant_evals(timed):
    assert timed(update="spend(1)", config=["eval_period_time_sec=1000"]).global_step == 60


def test_fault_8_divergence_is_noticed_between_distant_evals(timed):
    result = timed(
        update="""
            spend(1)
            if global_step == 1:
                next(current_param_container.parameters()).data.fill_(float("nan"))
        """,
        config=["eval_period_time_sec=5000", "max_allowed_runtime_sec=10000"],
    )
    assert (result.outcome, result.global_step) == ("diverged", 61)


def test_fault_11_writing_a_submissions_rows_is_off_the_clock(timed, monkeypatch):
    slow_down(monkeypatch, measurements.Table, "append", 100)
    result = timed(
        {"max_global_steps": 5},
        update="spend(1); workload.metrics_logger.append_scalar_metrics({'x': 1}, global_step)",
    )
    assert result.submission_time == 5
    assert len(read_rows(result.folder / "measurements.csv")) == 5 + 2


def test_fault_1_the_result_is_the_time_of_the_first_row_at_the_target(timed):
    result = timed(update="spend(2.5)", config=["validation_target_value=-1"])
    assert (result.time_to_target, result.steps_to_target) == (2.5, 1)


def test_a_miss_has_an_infinite_time_and_its_best_value(timed):
    result = timed(update="spend(30)")
    assert result.time_to_target == math.inf
    assert result.best_value == max(row["validation/accuracy"] for row in eval_rows(result.folder))


@pytest.mark.parametrize(
    ("options", "last_step"),
    [({}, 6), ({"stop_at_validation_target": True}, 1), ({"eval_splits": "validation"}, 1)],
)
def test_not_waiting_for_the_test_target_leaves_the_score(timed, options, last_step):
    result = timed(
        options, ["validation_target_value=-1", "test_target_value=2"], update="spend(10)"
    )
    assert (result.global_step, result.time_to_target) == (last_step, 10)
    assert ("test/accuracy" in eval_rows(result.folder)[0]) == ("eval_splits" not in options)


def test_fault_2_pending_jax_work_is_charged_to_the_submission(timed, seen, monkeypatch):
    """The clock reads 5 s more from the moment that the device has finished."""
    monkeypatch.setattr(fake_time, "now", lambda: 5.0 if seen and seen[0].is_ready() else 0.0)
    result = timed(
        {"framework": "jax", "max_global_steps": 1},
        top="""
import jax, jax.numpy as jnp
slow = jax.jit(lambda x: jax.lax.fori_loop(0, 60, lambda _, x: jnp.tanh(x @ x), x))
""",
        update="seen.append(slow(jnp.ones((300, 300))))",
    )
    (row,) = eval_rows(result.folder)
    assert (row["score"], row["accumulated_eval_time"]) == (5, 0)


def test_what_a_resume_compiles_again_is_logged_apart(timed, monkeypatch):
    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal())
    statements = {
        "top": "import functools\ncompile_once = functools.cache(lambda what: spend(3))",
        "update": "compile_once('step'); spend(2)",
        "prepare": "compile_once('eval')",
    }
    timed({"max_global_steps": 11}, **statements)
    last = eval_rows(timed({"resume_last_run": True}, **statements).folder)[-1]
    assert last["score"] == 2 * last["global_step"] + 12
    assert last["accumulated_resume_time"] == 6


def test_an_ordinary_step_does_not_wait_for_the_device(timed, monkeypatch):
    waits = []
    monkeypatch.setattr(PytorchEngine, "wait", lambda _: waits.append(fake_time.now() - 1000))
    timed({"max_global_steps": 8}, update="spend(1)")
    assert waits == [0, 1, 1, 8]


def test_train_state_follows_the_clock(timed, seen):
    timed({"max_global_steps": 3}, update="seen.append(train_state); spend(4)")
    assert [state["accumulated_submission_time"] for state in seen] == [0, 4, 8]
    assert seen[0]["last_eval_time"] == 0
    assert seen[2]["last_step_end_time"] - seen[2]["last_eval_time"] == pytest.approx(4)
    assert seen[2]["is_time_remaining"] and not seen[2]["training_complete"]
    with pytest.raises(TypeError):
        seen[0]["training_complete"] = True


class TwoRanks:
    """An engine whose other rank is as fast as this one. It notes when they exchange."""

    world_size = 2

    def __init__(self):
        self.exchanges = 0

    def wait(self):
        pass

    def maximum(self, values):
        self.exchanges += 1
        return list(values)


@pytest.mark.parametrize("step_time", [0.0001, 0.001, 0.03, 2.0])
@pytest.mark.parametrize("slowing", [1, 1.9])
def test_ranks_exchange_rarely_yet_meet_each_deadline(step_time, slowing):
    engine, fake_time.seconds = TwoRanks(), 0.0
    clock = Clock(engine, Interrupts(), fake_time.now, tolerance=0.1)
    for _ in range(3):
        clock.start(deadline := clock.elapsed + 10)
        while clock.elapsed < deadline:
            fake_time.spend(step_time * (slowing if deadline - clock.elapsed < 1 else 1))
            clock.tick()
            assert fake_time.now() - clock.elapsed < 0.5 * slowing
        clock.stop()
        assert clock.elapsed - deadline <= max(0.1, step_time * slowing)
    # Twice a second, and about a dozen more to start and near each deadline.
    assert engine.exchanges <= 2 * fake_time.now() + 4 * 12


@pytest.mark.parametrize(
    ("limit", "deadlines"),
    [({}, [10, 14, 26, 38, 50, 60]), ({"max_time_sec": 20}, [10, 14, 20])],
)
def test_the_clock_is_told_of_the_next_eval_or_the_end(timed, monkeypatch, limit, deadlines):
    told, start = [], Clock.start
    monkeypatch.setattr(Clock, "start", lambda clock, at: (told.append(at), start(clock, at)))
    timed(limit, update="spend(4)")
    assert told == deadlines


@pytest.mark.parametrize("frozen", ["nothing", "little", "the framework"])
def test_collections_on_the_clock_pass_over_the_framework(timed, seen, frozen):
    """A fork server freezes what it has loaded, which on GPUs is not the framework."""
    if frozen != "nothing":
        gc.freeze()
    count = 0 if frozen == "the framework" else gc.get_freeze_count() + 1
    seen.append([[] for _ in range(count)])
    try:
        update = "seen.append(len(gc.get_objects()) / gc.get_freeze_count())"
        timed({"max_global_steps": 1}, top="import gc", update=update)
        assert seen[1] < 0.2
        assert (gc.get_freeze_count() > 1000) == (frozen == "the framework")
    finally:
        gc.unfreeze()
