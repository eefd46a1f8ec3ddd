"""What a comparison would run, from flags and from study files."""

import codecs
import collections

import pytest

from algoperf import InputError
from algoperf.comparison import slots
from algoperf.comparison.agenda import under_the_rules
from algoperf.comparison.plan import Plan
from algoperf.comparison.result_cache import ResultCache
from algoperf.comparison.study_file import with_study_file
from algoperf.runlog import records

STUDY = """\
algorithms: [nadamw, other=mine.py]
workloads:
  - mnist
  - thin.yaml
search_spaces:
  other: space.json
studies: 2
prune: yes
experiment_dir: runs
"""


def plan(*algorithms, **flags):
    return Plan(with_study_file(list(algorithms), {"workloads": "mnist"} | flags))


def trials_of(*algorithms, **flags):
    return under_the_rules(plan(*algorithms, **{"tuning_ruleset": "external"} | flags)).trials


def test_rivals_run_side_by_side_and_each_goes_first_equally_often():
    trials = trials_of("nadamw", "muon", "lion", studies=3, trials=2, workloads="mnist,ogbg")
    turns = [trials[start : start + 3] for start in range(0, 36, 3)]
    assert len({trial.folder for trial in trials}) == 36
    assert all(
        len({(t.run.stage, t.run.workload.written, t.number) for t in x}) == 1 for x in turns
    )
    firsts = collections.Counter(
        (x[0].run.algorithm.name, x[0].run.workload.written) for x in turns
    )
    assert list(firsts.values()) == [2] * 6


def test_the_defaults_are_the_rules_at_full_scale_and_adaptive_below():
    assert len(trials_of("nadamw", workloads=None, scale="full", tuning_ruleset=None)) == 9 * 3 * 5
    assert len(trials_of("nadamw", workloads=None, rules="v0.5", tuning_ruleset="self")) == 7 * 5
    mini = plan("nadamw")
    assert (mini.settings.ruleset, mini.trials, mini.studies) == ("adaptive", 10, 8)


def test_hyperparameters_are_fixed_alike_by_flags_keywords_and_study_files(tmp_path):
    (tmp_path / "point.json").write_text('{"weight_decay": 0, "betas": [0.8, 0.9]}')
    own = {"weight_decay": 0, "betas": [0.8, 0.9]}
    ways = [
        plan("adamw", "a.b=adamw", hparams=["grad_clip=1", "a.b=weight_decay=0,betas=(0.8,0.9)"]),
        plan("adamw", "a.b=adamw", hparams={"grad_clip": 1, "a.b": own}),
    ]
    for text in (
        "{weight_decay: 0, betas: [0.8, 0.9]}",
        "point.json",
        "weight_decay=0, betas=(0.8,0.9)",
    ):
        (tmp_path / "study.yaml").write_text(f"hparams:\n  grad_clip: 1\n  a.b: {text}")
        ways.append(plan(str(tmp_path / "study.yaml"), "adamw", "a.b=adamw"))
    for made in ways:
        points = [each.flags["hparams"] for each in made.algorithms]
        assert points == [{"grad_clip": 1}, {"grad_clip": 1} | own]


@pytest.mark.parametrize("text", ["config: {model.width: 9}", "config: [model.width=9]"])
def test_config_reaches_the_definition_and_the_command(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(f"{text}\ncheck: no\nexperiment_dir: my runs")
    made = plan(str(tmp_path / "study.yaml"), "muon")
    assert made.workloads[0].definition.model.width == 9
    assert made.settings.as_command() == (
        "algoperf compare muon --workloads=mnist '--experiment_dir=./my runs' --nocheck "
        "--config=model.width=9"
    )


@pytest.mark.parametrize(
    "content",
    [
        STUDY.encode(),
        codecs.BOM_UTF8 + STUDY.replace("\n", "\r\n").replace("  ", "\t").encode(),
        STUDY.replace("[", "").replace("]", "").replace("2", '"2"').encode(),
    ],
)
def test_a_study_file_has_paths_of_its_own_and_yields_to_flags(tmp_path, content):
    (tmp_path / "study.yaml").write_bytes(content)
    settings = with_study_file([str(tmp_path / "study.yaml"), "muon"], {"prune": False})
    assert settings.algorithms == ("nadamw", f"other={tmp_path}/mine.py", "muon")
    assert settings.workloads == ("mnist", f"{tmp_path}/thin.yaml")
    assert settings.search_spaces == (f"other={tmp_path}/space.json",)
    assert (settings.studies, settings.prune) == (2, False)
    assert settings.experiment_dir == f"{tmp_path}/runs"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("studies", "studys", "line 7.*Did you mean 'studies'"),
        ("2", "two", "line 7.*a whole number"),
        ("2", "0", "line 7.*at least 1"),
        ("prune: yes", "cost: second", "line 8.*Did you mean 'seconds'"),
        ("yes", "maybe", "line 8.*true or false"),
        (" runs", "", "line 9.*no value"),
        (":\n  other:", ":", "line 5.*indented lines"),
    ],
)
def test_a_slip_in_a_study_file_is_named(tmp_path, old, new, message):
    (tmp_path / "study.yaml").write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=message):
        with_study_file([str(tmp_path / "study.yaml")], {})


@pytest.mark.parametrize(
    ("algorithms", "flags", "message"),
    [
        ([], {}, "Name the algorithms"),
        (["nadamw", "muonn"], {}, "Did you mean 'muon'"),
        (["nadamw", "NAdamW=muon"], {}, "taken twice"),
        (["report=muon"], {}, "taken twice"),
        (["torch.optim.SGD", "optax.sgd"], {}, "a comparison for each"),
        (["muon"], {"workloads": "mnits"}, "Did you mean 'mnist'"),
        (["muon"], {"search_spaces": "moun=x.json"}, "Did you mean 'muon'"),
        (["muon"], {"tuning_ruleset": "self", "trials": 2}, "one trial"),
        (["muon"], {"hparams": "moun=lr=1"}, "Did you mean 'muon'"),
        (["muon"], {"hparams": "lr=0,1"}, "write a number"),
        (["muon"], {"config": "model.widht=3"}, "Did you mean 'model.width'"),
        (["muon"], {"tuning_ruleset": "adaptive", "scale": "full"}, "budget in examples"),
        (
            ["muon"],
            {"tuning_ruleset": "self", "config": "validation_target_value=null"},
            "no valid",
        ),
        (["muon"], {"margin": 10}, "at least 0 and below 1"),
        (["muon"], {"cost": "second"}, "Did you mean 'seconds'"),
        (["muon"], {"studies": 0}, "at least 1"),
        (["muon"], {"slurm_partition": "gpu"}, "need --executor=slurm"),
    ],
)
def test_bad_input_is_named(algorithms, flags, message):
    with pytest.raises(InputError, match=message):
        plan(*algorithms, **flags)


def test_each_kind_of_change_is_noticed(tmp_path):
    def changes(data="a", resources="1 core", width=8, rate=0.1, **flags):
        (tmp_path / "thin.yaml").write_text(f"base: mnist\nscales.mini.model.width: {width}")
        (tmp_path / "space.json").write_text(f'[{{"lr": {rate}}}]')
        flags |= {"workloads": tmp_path / "thin.yaml", "experiment_dir": tmp_path / "runs"}
        flags |= {"tuning_ruleset": "external"}
        made = plan("muon", studies=1, search_spaces={"muon": tmp_path / "space.json"}, **flags)
        cache, run = (
            ResultCache(made, lambda _: data, resources),
            under_the_rules(made).trials[0].run,
        )
        if not run.folder.exists():
            cache.tidy([run])
            records.write_start(run.trials[0].folder, 0, {}, cache.wanted(run), None)
        return [change.subject for change in cache.changes(run)]

    assert not changes() and not changes(trials=9, prune=True, hang_sec=5, cost="steps")
    for change, name in {
        ("data", "b"): "data_fingerprint",
        ("resources", "2 cores"): "resources",
        ("width", 9): "workload.model.width",
        ("rules", "v0.6"): "rules",
        ("rate", 0.2): "search space",
        ("hparams", "beta2=0.9"): "hyperparameters",
        ("config", "step_hint=7"): "workload.step_hint",
        ("rng_seed", 1): "run_seed",
        ("precision", "bf16"): "precision",
        ("micro_batches", 2): "micro_batches",
    }.items():
        assert set(changes(**dict([change]))) - {"workload.rules", "workload.overrides"} == {name}


def test_trials_of_another_origin_are_left_alone(tmp_path):
    made = plan("muon", experiment_dir=tmp_path)
    trial, *_ = under_the_rules(made).trials
    trial.folder.parent.mkdir(parents=True)
    records.write_start(trial.folder, 0, {}, {}, None)
    with pytest.raises(InputError, match="that no comparison made"):
        ResultCache(made, lambda _: "a", "1 core").result(trial)


def test_parallel_trials_get_gpus_of_their_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert [share.gpus for share in slots.shares(2, 2)] == [("4", "5"), ("6", "7")]
    assert [share.gpus for share in slots.shares(2, None)] == [("4",), ("5",)]
    with pytest.raises(InputError, match="6 GPUs are needed"):
        slots.shares(2, 3)
