"""The adaptive search, and the error rates of the whole procedure, on generated curves."""

import collections
import math

import pytest
from simulated_tuning import TARGET, Landscape, observation, tune, verdicts

from algoperf.algorithms.delivery import Delivery
from algoperf.harness import resolution
from algoperf.harness.settings import RunSettings
from algoperf.scoring.trials import Target
from algoperf.scoring.tuned import paired
from algoperf.scoring.tuned.records import Status
from algoperf.tuning import axes as space
from algoperf.tuning import search
from algoperf.tuning.axes import Axis, Space
from algoperf.tuning.ranking import Observation
from algoperf.tuning.search_space import Range


def bowl(point):
    """The best rate is 1, and one that is over 100 times as high diverges."""
    distance = math.log10(point["lr"])
    penalty = min(1.5 * distance**2, 0.3 + abs(distance) * math.log(10))
    return math.inf if distance > 2 else 400 * math.exp(penalty)


def rates(tuning):
    return [each.point["lr"] for each in tuning.trials]


@pytest.mark.parametrize("exponent", [x / 4 for x in range(-16, 17)])
def test_a_default_that_is_wrong_by_up_to_10000_is_mended(exponent):
    tuning = tune(bowl, 10**exponent)
    assert tuning.status == Status.TUNED and rates(tuning)[0] == 10**exponent
    assert len(tuning.trials) <= 10 and bowl(tuning.chosen) < 1.1 * 400
    assert min(rates(tuning)) < tuning.chosen["lr"] < max(rates(tuning))


@pytest.mark.parametrize("default", [1e-4, 1e4])
def test_the_loss_leads_the_way_where_accuracy_stays_at_chance(default):
    def observe(number, point, step_limit):
        distance, luck = math.log10(point["lr"]), 0.01 * math.sin(7 * number)
        if distance > 1:  # It blows up, and then predicts one class for everything.
            losses, accuracy = [2.4, 50.0, 2.3 + luck], 0.1 + luck
        else:
            progress = 10 ** -abs(distance)
            losses = [2.4, 2.4 - progress, 2.4 - 2 * progress]
            accuracy = 0.1 + luck if progress < 0.05 else progress
        return Observation(point, [1, 5, 10], [1, 5, 10], [0.1, 0.1, accuracy], losses)

    target = Target("accuracy", 0.5, higher_is_better=True)
    tuning = search.tune(Space([{}], Axis("lr", default)), target, 10, 0, observe)
    assert tuning.status == Status.TUNED and 0.5 < tuning.chosen["lr"] < 2


def test_an_algorithm_that_always_misses_is_tuned_by_its_metric():
    tuning = tune(lambda point: 4 * bowl(point), 0.01)
    assert tuning.status == Status.TUNED and 0.7 < tuning.chosen["lr"] < 1.4


def test_more_trials_extend_fewer_and_go_on_to_the_other_axes_in_order():
    def cost(point):
        decay, gap = point.get("weight_decay", 0.01), 1 - point.get("beta2", 0.999)
        return bowl(point) * (
            1 + abs(math.log10(decay / 0.3)) / 5 + abs(math.log10(gap / 0.03)) / 5
        )

    axes = Axis("weight_decay", 0.01), Axis("beta2", 0.001, high=0.5, is_complement=True)
    tunings = [tune(cost, 0.1, trials, later_axes=axes) for trials in (2, 6, 10, 12, 20)]
    points = [[each.point for each in tuning.trials] for tuning in tunings]
    assert all(some == points[-1][: len(some)] for some in points)
    assert [tuning.status for tuning in tunings[:2]] == [Status.UNFINISHED, Status.TUNED]
    assert [[*tuning.chosen] for tuning in tunings[2:4]] == [["lr"], ["lr", "weight_decay"]]
    assert tunings[-1].chosen["weight_decay"] == pytest.approx(0.316, rel=0.01)
    assert tunings[-1].chosen["beta2"] == pytest.approx(1 - 0.0316, abs=1e-4)


def test_a_trial_is_stopped_at_an_eval_once_it_cannot_be_near_the_best():
    tuning = tune(bowl, 1.0)
    assert [each.steps[-1] for each in tuning.trials[:2]] == [400, 520]


def test_a_lucky_trial_among_slow_neighbours_is_passed_over():
    def cost(point):
        return bowl(point) * (0.66 if point["lr"] == 0.3162 else 1)

    tuning = tune(cost, 0.3162)
    assert min(tuning.trials, key=lambda each: each.cost(TARGET)).point["lr"] == 0.3162
    assert 0.5 < tuning.chosen["lr"] < 1.5


@pytest.mark.parametrize(
    ("cost", "least"),
    [
        (lambda x: 600 * 0.87 ** (4 - abs(x - 4)), 400),  # A gentle slope.
        (lambda x: 1 / (1 / 600 + 0.005 * 10 ** -abs(x - 2)), 200),  # Any low rate gets there.
    ],
)
def test_a_small_gain_still_leads_outwards(cost, least):
    tuning = tune(lambda point: cost(math.log10(point["lr"])), 1.0)
    assert tuning.status == Status.TUNED and cost(math.log10(tuning.chosen["lr"])) < least


def test_a_rate_with_no_effect_is_no_rate_to_tune():
    tuning = tune(lambda point: 300, 0.01)
    assert (tuning.status, tuning.chosen, len(tuning.trials)) == (Status.NO_RATE, {"lr": 0.01}, 2)


@pytest.mark.parametrize(
    "given",
    [
        Space([{"lr": 0.01}], Axis("lr", 0.01, 0.003, 0.05), is_given=True),
        Space([{"lr": 0.003}, {"lr": 0.05}, {"lr": 0.003}], is_given=True),
        Space({"lr": Range(0.003, 0.05, True), "beta": Range(0, 1, False)}, is_given=True),
    ],
)
def test_a_given_space_is_never_left(given):
    tuning = search.tune(given, TARGET, 10, 0, lambda _, x, limit: observation(x, bowl(x), limit))
    assert tuning.status == Status.GIVEN_SPACE and len(set(rates(tuning))) == len(tuning.trials)
    assert min(rates(tuning)) >= 0.003 and tuning.chosen["lr"] == max(rates(tuning)) <= 0.05


def space_of(algorithm, framework="pytorch", **flags):
    settings = RunSettings(framework=framework, workload="any", optimizer=algorithm, **flags)
    source = resolution.source_of(settings)
    try:
        return space.read(resolution.tuning_of(settings), source, lambda _: Delivery())
    finally:
        source.unload()


@pytest.mark.parametrize(
    ("algorithm", "framework", "rate", "momentum"),
    [
        ("nadamw", "pytorch", 0.0017486387539278373, "beta1"),
        ("schedule_free_adamw", "jax", 0.0025, "beta1"),
        ("muon", "pytorch", 0.002, "momentum"),
        ("torch.optim.AdamW", "pytorch", 0.001, "beta1"),
        ("optax.lion", "jax", 0.001, "beta1"),
        ("template", "pytorch", 0.001, "one_minus_beta1"),
    ],
)
def test_every_algorithm_starts_from_its_default_with_no_regulariser(
    algorithm, framework, rate, momentum
):
    found = space_of(algorithm, framework).unregularised(has_own_model=False)
    assert found.rate.start == pytest.approx(rate) and not found.is_given
    assert found.points[0]["dropout_rate"] == found.points[0]["label_smoothing"] == 0
    names = [axis.name for axis in found.later_axes]
    assert names == ["weight_decay", "beta2", "warmup_factor", momentum]


def test_what_the_user_fixes_is_not_searched():
    found = space_of("adamw", hparams="weight_decay=0,betas=(0.8,0.9),dropout_rate=0.2")
    assert [axis.name for axis in found.later_axes] == ["warmup_factor"]
    assert found.unregularised(has_own_model=True).points[0]["dropout_rate"] == 0.2
    assert space_of("adamw", hparams="lr=0.1")[1::2] == (None, True)
    assert space_of("nadamw").unregularised(has_own_model=True).points[0]["dropout_rate"] is None


LANDSCAPES = {
    "as measured": (Landscape(), {}),
    "three workloads": (Landscape(), {"workloads": 3}),
    "32 seeds": (Landscape(), {"seeds": 32}),
    "twice the noise": (Landscape(run_noise=0.2), {}),
    "hardly any noise": (Landscape(run_noise=0.01, drift=0.02), {}),
    "a wandering best rate": (Landscape(drift=0.15), {}),
    "a narrow range": (Landscape(curvature=6), {}),
    "a cliff": (Landscape(run_noise=0.01, drift=0, has_cliff=True), {}),
    "many misses": (Landscape(share=0.85), {}),
}


@pytest.mark.parametrize("name", LANDSCAPES)
@pytest.mark.slow_cases(*list(LANDSCAPES)[1:])
def test_a_disguised_copy_is_seldom_called_different(name):
    landscape, design = LANDSCAPES[name]
    found = collections.Counter(verdicts(2000, 2026, landscape, **design))
    print(name, {str(verdict): f"{count / 20}%" for verdict, count in found.items()})
    assert found["faster"] + found["slower"] <= 100


def test_a_true_gain_is_found():
    found = verdicts(200, 2027, Landscape(), workloads=3, speedup=1.3)
    print(f"A speed-up of 1.3 is called faster in {found.count('faster')} of 200")
    assert found.count("faster") >= 180 and "slower" not in found


def test_a_few_misses_bring_more_seeds_and_many_do_not():
    def is_noisy(misses):
        ours = paired.Runs([math.inf] * misses + [1.0] * (8 - misses), 1.01)
        return paired.is_noisy(ours, paired.Runs([1.0] * 8, 1.01))

    assert [is_noisy(misses) for misses in range(5)] == [False, False, True, False, False]


def test_a_high_rate_that_lowers_the_first_loss_does_not_make_the_others_look_diverged():
    def observe(number, point, step_limit):
        first = 0.4 if point["lr"] > 0.1 else 0.68
        last = min(0.68, 0.26 + 0.02 * abs(math.log10(point["lr"] / 0.006)) ** 0.5)
        return Observation(point, [1, 2], [1, 2], [1, 1 - 0.1 / last], [first, last])

    tuning = search.tune(Space([{}], Axis("lr", 2e-4)), TARGET._replace(value=0), 10, 0, observe)
    assert tuning.status == Status.TUNED
    assert min(trial.point["lr"] for trial in tuning.trials) > 1e-6


@pytest.mark.parametrize("peak", [0.6, 138.0], ids=["calm", "blown up"])
def test_luck_among_rates_that_are_all_too_high_does_not_end_the_search(peak):
    """On mini Criteo, such rates end on the loss of a constant prediction, or just below it."""

    def observe(number, point, step_limit):
        if point["lr"] == 0.003162:
            losses = [0.609, peak, 0.538]
        elif point["lr"] > 3e-4:
            losses = [0.609, 0.569, 0.555]
        else:
            last = min(0.609, 0.27 + 0.1 * math.log10(point["lr"] / 2e-5) ** 2)
            losses = [0.609, (0.609 + last) / 2, last]
        return Observation(point, [1, 2, 3], [1, 2, 3], losses, losses)

    target = Target("loss", 0.285, higher_is_better=False)
    tuning = search.tune(Space([{}], Axis("lr", 0.001)), target, 10, 0, observe)
    assert tuning.status == Status.TUNED and 1e-5 <= tuning.chosen["lr"] < 4e-5


def test_an_algorithm_that_hardly_learns_at_any_rate_is_still_tuned():
    def observe(number, point, step_limit):
        losses = [1.0, 1 - 0.1 * 10 ** -abs(math.log10(point["lr"]))]
        return Observation(point, [1, 2], [1, 2], losses, losses)

    target = Target("loss", 0.1, higher_is_better=False)
    tuning = search.tune(Space([{}], Axis("lr", 1.0)), target, 10, 0, observe)
    assert (tuning.status, tuning.chosen) == (Status.TUNED, {"lr": 1.0})
