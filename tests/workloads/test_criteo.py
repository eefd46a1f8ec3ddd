"""DLRM's definition, table and loss. The conformance suite checks its numbers."""

import jax
import numpy as np
import pytest
import torch
from support import both_frameworks, read_json, shared
from torch.utils._python_dispatch import TorchDispatchMode

import algoperf
from algoperf import InputError, spec
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.criteo1tb.conformance import clicks

TRAIN = spec.ForwardPassMode.TRAIN
TABLE_BYTES = 2**31
LARGE_TABLE = {"model.vocab_size": 2**18}


def arrays(framework, *values):
    convert = jax.numpy.asarray if framework == "jax" else torch.tensor
    return [convert(np.float32(each)) for each in values]


@pytest.mark.parametrize(
    ("framework", "eval_batch_size", "eval_train"),
    [("jax", 131_072, 83_361_792), ("pytorch", 8192, 83_279_872)],
)
def test_facts(framework, eval_batch_size, eval_train):
    workload = algoperf.load_workload("criteo1tb", framework, rules="v0.6")
    facts = {
        "validation_target_value": 0.123735,
        "test_target_value": 0.126041,
        "max_allowed_runtime_sec": 7703,
        "eval_period_time_sec": 120,
        "step_hint": 10_666,
        "eval_batch_size": eval_batch_size,
        "num_eval_train_examples": eval_train,
        "loss_type": spec.LossType.SIGMOID_CROSS_ENTROPY,
        "vocab_size": 4_194_304,
        "num_dense_features": 13,
        "embed_dim": 128,
        "mlp_bottom_dims": (512, 256, 128),
        "mlp_top_dims": (1024, 1024, 512, 256, 1),
        "use_layer_norm": False,
        "use_resnet": False,
        "embedding_init_multiplier": None,
    }
    assert {name: getattr(workload, name) for name in facts} == facts
    assert not workload.has_reached_validation_target({"validation/loss": 0.123735})
    assert workload.has_reached_validation_target({"validation/loss": 0.123734})
    assert algoperf.load_workload("criteo1tb", framework, "mini").eval_batch_size == 2000


@both_frameworks
@pytest.mark.parametrize(
    ("name", "size", "output_layer"),
    [
        ("criteo1tb", 539_267_457, "top_mlp.9"),
        ("criteo1tb_layernorm", 539_275_137, "top_mlp.13"),
        ("criteo1tb_resnet", 538_121_473, "top_mlp.4.module.0"),
    ],
)
def test_the_full_size_and_the_real_output_layer(framework, name, size, output_layer):
    workload = algoperf.load_workload(name, framework)
    with torch.device("meta"):
        shapes = workload.param_shapes
    assert sum(np.prod(shape.shape_tuple) for shape in jax.tree.leaves(shapes)) == size
    in_pytorch = [f"{output_layer}.weight", f"{output_layer}.bias"]
    outputs = [key for key in shapes if workload.is_output_params(key)]
    assert outputs == (["Dense_7"] if framework == "jax" else in_pytorch)


def test_pytorch_never_copies_the_table_and_its_gradients_are_dense():
    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    workload = algoperf.load_workload("criteo1tb", "pytorch", "smoke", overrides=LARGE_TABLE)
    (model, _), sizes = workload.init_model_fn(np.zeros(2, np.int32)), []
    inputs = torch.zeros(2, 39)
    inputs[0, 13:16] = torch.tensor([2**16 - 1, 2**16, 2**18 + 5])
    with Sizes():
        logits, _ = workload.model_fn(model, {"inputs": inputs}, None, TRAIN, None, False)
    assert 0 < max(sizes) < model.embedding_chunk_0.numel() / 10
    logits.sum().backward()
    gradient = torch.cat([getattr(model, f"embedding_chunk_{index}").grad for index in range(4)])
    assert gradient.any(dim=1).nonzero().flatten().tolist() == [0, 5, 2**16 - 1, 2**16]


def test_jax_never_copies_the_table():
    workload, key = algoperf.load_workload("criteo1tb", "jax"), np.zeros(2, np.uint32)
    params, _ = jax.eval_shape(workload.init_variables, key)
    forward = jax.jit(lambda *given: workload.model_fn(*given, None, TRAIN, key, False))
    memory = forward.lower(params, clicks("jax", True)).compile().memory_analysis()
    assert memory.argument_size_in_bytes > TABLE_BYTES > 100 * memory.temp_size_in_bytes


@both_frameworks
def test_the_loss_takes_columns_ignores_smoothing_and_averages_real_rows(framework):
    expected = read_json(shared("reference/criteo1tb.json"))["metrics"]
    workload = algoperf.load_workload("criteo1tb", framework)
    labels, logits, mask = arrays(framework, *map(expected.get, ("targets", "logits", "weights")))
    loss = workload.loss_fn(labels[:, None], logits[:, None], mask[:, None], label_smoothing=0.2)
    assert loss["summed"] / loss["n_valid_examples"] == pytest.approx(expected["loss"])
    unmasked = workload.loss_fn(labels, logits[:, None])
    assert unmasked["n_valid_examples"] == 6
    tally = workload.tally({"loss": np.asarray(unmasked["per_example"])}, EvalBatch({}, 5))
    assert workload.summarize([tally]) == {"loss": pytest.approx(expected["loss"])}


@pytest.mark.parametrize(
    ("field", "value"),
    [("vocab_size", 10), ("embed_dim", 64), ("mlp_top_dims", [8, 2]), ("mlp_bottom_dims", [])],
)
def test_a_model_that_cannot_be_built_is_refused(field, value):
    with pytest.raises(InputError, match=f"model.{field} must be"):
        algoperf.load_workload("criteo1tb", "jax", overrides={f"model.{field}": value})
