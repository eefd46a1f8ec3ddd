"""Definitions as people type them."""

import codecs

import pytest
from support import ROOT

from algoperf import InputError
from algoperf.definitions import load_definition

VARIANT = """\
base: mnist
validation_target_value: 0.975
model:
  width: 256
scales:
  mini:
    model:
      width: 32
"""


@pytest.fixture
def load(tmp_path):
    def load(content, scale="full", name="wide.yaml", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_definition(str(path), scale, **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        VARIANT,
        VARIANT.replace("  ", "\t").replace(": ", ":\t").replace("\n", "\t# why\n"),
        VARIANT.replace("  ", "\N{NO-BREAK SPACE}" * 2),
        VARIANT.replace("0.975", "975e-3").replace("256", "0256"),
        VARIANT.replace("0.975", '"0.975"').replace("256", "2.56e2"),
        VARIANT.replace("model:\n  width: 256", "model.width: 256"),
        codecs.BOM_UTF8 + VARIANT.replace("\n", "\r\n").encode(),
        "---\n" + VARIANT,
    ],
)
def test_a_variant_loads_as_typed(load, content):
    definition = load(content)
    assert (definition.name, definition.base_name, definition.step_hint) == ("wide", "mnist", 7813)
    assert dict(definition.overrides) == {"model.width": 256, "validation_target_value": 0.975}
    assert (definition.model.width, definition.validation_target_value) == (256, 0.975)


def test_a_small_scale_outranks_full_size_values_and_says_so(load, caplog):
    definition = load(VARIANT + "train_mean: 0.2\n", "mini", overrides={"step_hint": "7"})
    assert (
        definition.validation_target_value
        == load_definition("mnist", "mini").validation_target_value
    )
    assert "set scales.mini.validation_target_value" in caplog.text
    assert dict(definition.overrides) == {"model.width": 32, "train_mean": 0.2, "step_hint": 7}


def test_a_mini_variant_that_would_be_its_base_is_refused(load):
    only_at_full = VARIANT.partition("scales:")[0]
    assert load(only_at_full).model.width == 256
    with pytest.raises(InputError, match=r"line 4: model.width would stay.*scales.mini.model"):
        load(only_at_full, "mini")


def test_fields_that_are_not_stated_add_nothing_to_the_fingerprint():
    definition = load_definition(ROOT / "examples/spirals/definition.yaml")
    assert not {"embeddings", "in_batch_loss"} & set(definition) and definition.output_layer == ""


BOMB = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VARIANT.replace("width: 256", "widht: 256"), "line 4.*Did you mean 'model.width'"),
        (VARIANT.replace("mnist", "mnsit"), "line 1.*Did you mean 'mnist'"),
        (VARIANT.replace("base", "bass"), "line 1.*Did you mean 'base'"),
        (VARIANT.replace("mini", "minni"), "line 8.*Did you mean 'mini'"),
        (VARIANT.replace("width: 32", "widht: 32"), "line 8.*Did you mean 'model.width'"),
        (VARIANT.replace("0.975", "0,975"), "line 2.*takes a number, not '0,975'"),
        (VARIANT.replace("256", "4:16"), "line 4.*takes a whole number"),
        (VARIANT.replace("256", ""), "line 4.*takes a whole number"),
        (VARIANT.replace("256", "0"), "line 4.*above 0"),
        (VARIANT.replace("  width: 256", "\twidth: 256"), "line 6.*both tabs and spaces"),
        (VARIANT + "model.width: 3\n", "line 9: model.width is also on line 4"),
        (VARIANT + "higher_is_better: false\n", "line 9.*cannot be overridden"),
        (VARIANT + "step_hint: [1\n", "line 10"),
        (VARIANT.encode("utf-16"), "Save it as UTF-8"),
        ("", "must hold lines"),
        ("- base: mnist", "must hold lines"),
        ("target_metric_name:", "line 1: target_metric_name has no value"),
        ("batch_size: 4", "lacks code, framework, "),
        ("a: &a [*a]", "over 20 levels"),
        ("a: " + "[" * 5000, "over 20 levels"),
        (BOMB, "over 10,000 values"),
    ],
    ids=range(21),
)
def test_a_fault_is_named(load, content, message):
    with pytest.raises(InputError, match=rf"wide\.yaml.*{message}"):
        load(content)


def test_a_variant_keeps_what_differs_by_framework(load):
    assert load("base: criteo1tb", framework="pytorch").eval_batch_size == 8192
    assert load("base: criteo1tb", framework="jax").eval_batch_size != 8192


def test_a_bundled_name_is_refused(load):
    with pytest.raises(InputError, match="logged as mnist"):
        load(VARIANT, name="mnist.yaml")


def test_a_models_own_fields_keep_what_they_look_like(load, tmp_path):
    (tmp_path / "spirals.py").touch()
    example = (ROOT / "examples/spirals/definition.yaml").read_text().replace("pytorch", "PyTorch")
    typed = "model: {rate: 1e-3, id: '010', on: yes, sizes: [8, 1e-1], day: 2020-01-01}"
    definition = load(example.replace("model: {width: 128}", typed), "mini")
    expected = {"rate": 0.001, "id": "010", "on": True, "sizes": [8, 0.1], "day": "2020-01-01"}
    assert definition.model.to_dict() == expected
    assert (definition.framework, definition.eval_period_steps) == ("pytorch", 40)
