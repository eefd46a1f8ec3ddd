"""Every name that a release's docs/api.md has listed can still be imported. Never remove one."""

import operator
import pkgutil

import pytest

PUBLIC = {
    "algoperf": """run check compare calibrate load_workload check_conformance weights_to_jax
        weights_to_pytorch score cost InputError""",
    "algoperf.spec": """Workload TrainingCompleteError ShapeTuple LossType ForwardPassMode
        ParameterType Tensor Shape RandomState OptimizerState Hyperparameters ParameterKey
        ParameterContainer ParameterShapeTree ParameterTypeTree ModelAuxiliaryState ModelInitState
        UpdateReturn Timing Steps""",
    "algoperf.algorithms": "pytorch_submission jax_submission ParameterInfo",
    "algoperf.distributed": """barrier broadcast distribute_batch_norm gather gather_objects rank
        reduce unwrap world_size""",
    "algoperf.jax_sharding_utils": """get_replicate_sharding get_batch_dim_sharding
        get_batch_sharding replicate shard_along_batch_dim""",
    "algoperf.random_utils": "PRNGKey split fold_in",
    "algoperf.workloads.librispeech_conformer.librispeech_pytorch.models": "BatchNorm",
    "algoperf.workloads.librispeech_deepspeech.librispeech_pytorch.models": "BatchNorm",
    "algoperf.profiler": """Profiler.start Profiler.stop Profiler.profile Profiler.summary
        Profiler.set_local_rank Profiler.local_rank PassThroughProfiler""",
    "algoperf.pytorch_utils": "pytorch_setup pytorch_init sync_ddp_time update_batch_norm_fn",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_the_names_are_there_and_no_package_hides_one(module):
    for name in PUBLIC[module].split():
        found = operator.attrgetter(name)(pkgutil.resolve_name(module))
        assert not isinstance(found, type(pytest)), name
