"""`algoperf calibrate --write`, and the seal that says a target was measured."""

import shutil

import pytest
import yaml
from support import ROOT

from algoperf import InputError
from algoperf.comparison.calibration import writing
from algoperf.definitions import load_definition, workload_names
from algoperf.definitions.calibration import is_calibrated, seal

FIELDS = {"validation_target_value": 2e-05, "step_hint": 75}
FIELDS |= {"eval_period_steps": 3, "eval_period_time_sec": 0.25}
TYPED = {
    "absent": "base: mnist  # mine",
    "nested": "base: mnist  # mine\nscales:\n  mini:\n    step_hint: 9  # steps\n",
    "tabs": "base: mnist  # mine\nscales:\n\tmini:\n\t\tstep_hint:\t9\n",
    "dotted": "base: mnist  # mine\nscales.mini.step_hint: '9'\n",
    "flow": "base: mnist  # mine\nscales: {mini: {step_hint: 9, calibration: '1'}}\n",
}


def write(path):
    definition = load_definition(path, "mini")
    fields = FIELDS | {"calibration": seal(definition, **FIELDS)}
    writing.write(path, fields)


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_keeps_its_form(tmp_path, form, encoding, end):
    path = tmp_path / "mine.yaml"
    path.write_bytes(TYPED[form].replace("\n", end).encode(encoding))
    write(path)
    definition = load_definition(path, "mini")
    assert {name: definition[name] for name in FIELDS} == FIELDS and is_calibrated(definition)
    before = path.read_bytes()
    text = before.decode(encoding)
    assert text.encode(encoding) == before and text.startswith("base: mnist  # mine")
    assert ("\r\n" in text) == ("\n" in TYPED[form] and end == "\r\n")
    write(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        "{base: mnist}",
        "base: mnist\nscales: {mini: {step_hint: 9}, smoke: {step_hint: 3}}",
        "base: mnist\nscales.mini.step_hint:\n  9",
    ],
)
def test_a_form_that_cannot_be_edited_is_left_alone(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=r"(?s)cannot be edited.*scales.mini.step_hint: 75"):
        write(path)
    assert path.read_text() == text


def test_a_file_in_utf_16_is_left_alone(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("base: mnist", "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        writing.write(path, FIELDS)
    assert path.read_text("utf-16") == "base: mnist"


def test_a_link_stays_a_link_and_the_mode_stays(tmp_path):
    (real := tmp_path / "real.yaml").write_text("base: mnist")
    real.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(real)
    write(link)
    assert link.is_symlink() and "75" in real.read_text() and real.stat().st_mode & 0o777 == 0o640


def test_the_lines_mean_the_same_to_any_reader_of_yaml():
    fields = FIELDS | {"calibration": "12e345678901"}
    assert list(yaml.safe_load(writing.as_lines(fields)).values()) == list(fields.values())


@pytest.mark.parametrize("name", workload_names())
def test_base_workloads_are_calibrated_and_variants_only_share_their_targets(name):
    """After a change to a mini definition: algoperf calibrate NAME --write."""
    definition = load_definition(name, "mini")
    base = load_definition(definition.base_name, "mini", "v0.5", framework="pytorch")
    assert is_calibrated(base) and is_calibrated(definition) == (name == base.name)
    for field in ("validation_target_value", "step_hint", "eval_period_steps"):
        assert definition[field] == base[field]


def test_any_edit_breaks_the_seal(tmp_path):
    shutil.copytree(ROOT / "examples/spirals", tmp_path / "spirals")
    path = tmp_path / "spirals/definition.yaml"
    write(path)
    assert is_calibrated(load_definition(path, "mini"))
    assert not is_calibrated(load_definition(path, "mini", overrides={"model.width": 3}))
    with (tmp_path / "spirals/spirals.py").open("a") as code:
        code.write("torch.manual_seed(1)\n")
    assert not is_calibrated(load_definition(path, "mini"))


def test_a_bundled_variant_has_no_file_to_write_to():
    with pytest.raises(InputError, match="base: ogbg_gelu"):
        writing.file_of("ogbg_gelu", load_definition("ogbg_gelu", "mini"))
