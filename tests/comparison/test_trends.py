"""`compare --vary`: its rungs, its verdicts, and a whole trend with real trials."""

import math

import numpy as np
import pytest
from simulated_tuning import TARGET, Landscape, observation
from support import DATA_DIR, read_json, read_rows

import algoperf
from algoperf import InputError
from algoperf.cli.main import main
from algoperf.comparison import rungs
from algoperf.comparison.rungs import Rung
from algoperf.comparison.tasks import count_parameters
from algoperf.definitions import load_definition, workload_names
from algoperf.scoring.trend.findings import direction_of
from algoperf.scoring.tuned import paired
from algoperf.tuning import search
from algoperf.tuning.axes import Axis, Space
from algoperf.tuning.ranking import Observation

BASES = [name for name in workload_names() if load_definition(name).base_name == name]
# Mini MNIST, with a smaller model, less data and shorter evals.
QUICK = ["model.width=32", "num_validation_examples=300", "eval_batch_size=300"]
QUICK += ["step_hint=25", "eval_period_steps=1", "num_train_examples=300"]


def on_rung(name, axis, factor):
    changes = Rung(axis, factor).changes(load_definition(name, "mini"))
    return load_definition(name, "mini", overrides={k: str(v) for k, v in changes.items()})


@pytest.mark.parametrize("name", [*BASES, "criteo1tb_resnet", "ogbg_model_size"])
def test_every_bundled_workload_can_be_widened(name):
    narrow, wide = count_parameters([on_rung(name, "width", each) for each in (1, 2)], "pytorch")
    assert 1.5 * narrow < wide <= 4 * narrow


def test_a_longer_rung_keeps_its_evals_and_a_larger_batch_its_examples():
    def sizes(axis, factor):
        rung = on_rung("mnist", axis, factor)
        assert rung.validation_target_value is None
        return rung.step_hint, rung.eval_period_steps, rung.batch_size

    assert sizes("length", 4) == (400, 16, 32)
    assert sizes("batch_size", 4) == (25, 1, 128)
    assert sizes("batch_size", 0.5) == (200, 8, 16)


@pytest.mark.parametrize("listed", ["[model.hidden, depths]", "hidden,model.depths"])
def test_an_own_workload_names_its_width(tmp_path, listed):
    fields = "framework: pytorch\nloss_type: MEAN_SQUARED_ERROR\ntarget_metric_name: loss\n"
    fields += "higher_is_better: false\nbatch_size: 4\nstep_hint: 50\nmax_allowed_runtime_sec: 9\n"
    fields += "code: own.yaml\nmodel: {hidden: 8, depths: [4, 1], rate: 0.5}\n"
    (path := tmp_path / "own.yaml").write_text(fields)
    with pytest.raises(InputError, match=r"as in `width: model\.hidden`"):
        Rung("width", 2).changes(load_definition(path, "mini"))
    path.write_text(f"{fields}width: {listed}")
    assert on_rung(path, "width", 2).model.to_dict() == {
        "hidden": 16,
        "depths": [8, 1],
        "rate": 0.5,
    }


def test_rungs_are_sorted_and_may_be_typed_loosely():
    assert rungs.parse(" length = 4, 0.5,1.0, 1,") == [Rung("length", each) for each in (0.5, 1, 4)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--vary=lenght=1,2"], "Did you mean 'length'"),
        (["--vary=length"], "two or more multiples"),
        (["--vary=length=2"], "two or more multiples"),
        (["--vary=length=0,1"], "two or more multiples"),
        (["--vary=length=1,nan"], "two or more multiples"),
        (["--vary=length=1;2"], "takes numbers"),
        (["--vary=width=64,128"], "look like sizes"),
        (["--vary=width=1,1.001"], "is no whole number"),
        (["--vary=batch_size=1,64"], "a budget of only 2 steps"),
        (["--vary=length=1,2", "--tuning_ruleset=external"], "needs adaptive tuning"),
    ],
)
def test_bad_rungs_are_refused_before_any_trial(flags, message, tmp_path, capsys):
    where = ["--workloads=mnist", f"--experiment_dir={tmp_path}/out"]
    assert main(["compare", "adamw", "muon", *where, *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("start", "most_trials"), [(1, 3), (1.8, 4), (0.3, 5), (30, 9), (1e3, 10)])
def test_a_search_from_the_last_rung_is_short_and_still_follows_a_rate_that_moved(
    start, most_trials
):
    landscape, generator = Landscape(run_noise=0), np.random.default_rng(0)

    def observe(number, point, step_limit):
        return observation(point, landscape.cost(point["lr"], (0, 0), generator), step_limit)

    tuning = search.tune(Space([{}], Axis("lr", 1e-4)).starting_near(start), TARGET, 10, 0, observe)
    assert len(tuning.trials) <= most_trials and tuning.status == "tuned"
    assert abs(math.log10(tuning.chosen["lr"])) <= 0.25


def directions(gains, count):
    generator = np.random.default_rng(0)

    def contrast(gain):
        sides = (np.exp(generator.normal(0, 0.07, 8)) / each for each in (gain, 1))
        return paired.contrast(*(paired.Runs(list(costs), 100) for costs in sides))

    ladders = [list(map(contrast, gains)) for _ in range(count)]
    return [
        direction_of(
            [paired.speedup([each]) for each in found], paired.ratio(found[:1], found[-1:])
        )
        for found in ladders
    ]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((1.2, 1.5, 1.8), "grows"),
        ((1.5, 1.5, 1.5), "holds"),
        ((1.8, 1.4, 1.0), "fades"),
        ((0.9, 0.7, 0.6), "loses ground"),
        ((0.5, 0.6, 0.8), "gains ground"),
        ((0.6, 0.8, 1.0), "gains ground"),
        ((1.0, 0.8, 0.6), "loses ground"),
        ((0.8, 0.8, 0.8), "no gain"),
        ((1.5, 0.8, 1.5), "not enough evidence"),
    ],
)
def test_generated_trends_get_their_verdict_at_the_stated_confidence(gains, expected):
    assert directions(gains, 300).count(expected) >= 0.93 * 300


def test_a_gain_does_not_hold_while_a_large_fall_is_possible():
    ahead = [paired.Speedup(value, (1.1, 3), None) for value in (2, 1.3)]
    for low, expected in (
        (0.42, "not enough evidence"),
        (0, "not enough evidence"),
        (0.8, "holds"),
    ):
        assert direction_of(ahead, paired.Speedup(0.9, (low, 1.01), None)) == expected


def test_a_search_from_the_last_rung_does_not_settle_on_a_plateau():
    def observe(number, point, step_limit):
        loss = 0.4 if 30 < point["lr"] < 300 else 0.99 - 0.001 * (point["lr"] == 1)
        return Observation(point, [1, 2], [1, 2], [1, loss], [1, loss])

    tuning = search.tune(Space([{}], Axis("lr", 1e-4)).starting_near(1), TARGET, 10, 0, observe)
    assert 30 < tuning.chosen["lr"] < 300


def test_a_miss_bounds_the_change_only_in_its_own_direction():
    baseline = paired.Runs([1.0, 1.01] * 4, 1.5)
    ahead, missing = (paired.Runs(costs * 4, 1.5) for costs in ([0.5, 0.51], [math.inf] * 2))
    ahead, missing = ([paired.contrast(each, baseline)] for each in (ahead, missing))
    fall, rise = paired.ratio(ahead, missing), paired.ratio(missing, ahead)
    assert (fall.bound, fall.interval[0]) == ("less than", 0)
    assert (rise.bound, rise.interval[1]) == ("more than", math.inf)
    assert fall.value == pytest.approx(0.505 / 1.5, rel=1e-3) == 1 / rise.value
    assert paired.ratio(missing, missing) is None


def test_a_trend_from_the_command_to_the_report(tmp_path):
    flags = {"workloads": "mnist", "config": QUICK, "jobs": 2, "check": False, "studies": 3}
    flags |= {"data_dir": DATA_DIR, "experiment_dir": tmp_path, "vary": "length=1,2"}
    names = "adam=torch.optim.Adam", "copy=torch.optim.Adam", "fixed=torch.optim.Adam"
    flags["hparams"] = "fixed=lr=1e-3"
    trend = algoperf.compare(*names, **flags)
    assert trend == read_json(tmp_path / "report_length/trend.json")

    (course, fixed), (short, long) = trend["trends"], trend["rungs"]
    assert [each["speedup"] for each in course["speedups"]] == [1, 1]
    assert course["direction"] == "no gain" and "at 1, 2 times the length" in course["sentence"]
    assert "fixed was at the setting that was fixed for it" in fixed["sentence"]
    assert {rate["submission"] for rate in trend["rates"]} == {"adam", "copy"}
    assert (short["sizes"], long["sizes"]) == ({"mnist": "25 steps"}, {"mnist": "50 steps"})
    assert short["targets"]["mnist"] < long["targets"]["mnist"]
    assert long["epochs"]["mnist"] == pytest.approx(50 * 32 / 300)
    assert "At 2 times the length, mnist repeats its data 5.3 times" in trend["notes"][0]

    first, second = (read_json(tmp_path / r["folder"] / "copy/tuning.json") for r in (short, long))
    first, second = (each["workloads"]["mnist"] for each in (first, second))
    assert second["trials"][0]["hyperparameters"] == first["chosen"]
    assert len(second["trials"]) < len(first["trials"])
    for row in read_rows(tmp_path / "report_length/trend_rates.csv"):
        assert float(row["low"]) < float(row["learning_rate"]) < float(row["high"])
    assert course["sentence"] in (tmp_path / "report_length/report.html").read_text()
    assert (tmp_path / "report_length/figures/trend_mnist.pdf").exists()

    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    assert algoperf.compare(*names, **flags) == trend
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("result.json")}
    with pytest.raises(InputError, match=r"holds a trend.*length_1x, length_2x"):
        algoperf.score(tmp_path, output_dir=tmp_path / "scores")
