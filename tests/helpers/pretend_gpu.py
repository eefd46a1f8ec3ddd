"""A device that computes on the CPU, but keeps CUDA's rules and notes where the host would wait.

    python tests/helpers/pretend_gpu.py ALGORITHM[,...] WORKLOAD[,...]

It prints a line of JSON for each pair. PyTorch has room for one such device in a process, and
never forgets it, so tests run this file apart.
"""

import collections
import itertools
import json
import sys
import traceback

import numpy as np
import torch
from support import DATA_DIR, ROOT
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode

from algoperf import workloads
from algoperf.data import store, stream
from algoperf.definitions import load_definition
from algoperf.engines.base import map_leaves
from algoperf.engines.pytorch import process
from algoperf.loader.sources import resolve

backend_registration._setup_privateuseone_for_python_backend("pretend")
DEVICE, HOST = torch.device("pretend", 0), torch.device("cpu")
STEPS = 3
PRODUCT = str(ROOT / "algoperf"), str(ROOT / "submissions")

# The host needs the result of these, or its size, before it can go on.
READ_BACK = {
    *("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_consecutive", "repeat_interleave", "_ctc_loss"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TAKE_HOST_TENSORS = {*INDEXING, "copy_", "_pack_padded_sequence"}
waits = collections.Counter()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


def is_there(tensor):
    return isinstance(tensor, DeviceTensor)


def why_the_host_waits(name, args, kwargs, tensors):
    if name == "_to_copy" and not kwargs.get("non_blocking"):
        source, goal = args[0].device, kwargs.get("device") or args[0].device
        return source.type != goal.type and f"copy to {goal.type}"
    if name == "copy_" and not any(args[2:]):
        return is_there(args[0]) != is_there(args[1]) and f"copy to {args[0].device.type}"
    if name in INDEXING and is_there(args[0]):
        indices = [each for each in args[1] if each is not None]
        return any(each.dtype == torch.bool or not is_there(each) for each in indices) and name
    is_sized = kwargs.get("output_size") is not None
    return name in READ_BACK and not is_sized and any(map(is_there, tensors)) and name


def compute(operator, args, kwargs):
    name = operator.overloadpacket.__name__
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    wrappers = {id(x.on_host): x for x in tensors if is_there(x)}
    if wrappers and name not in TAKE_HOST_TENSORS and any(x.ndim for x in tensors if x.is_cpu):
        raise RuntimeError(f"{operator} got tensors on the device and on the host")
    if cause := why_the_host_waits(name, args, kwargs, tensors):
        ours = [f for f in traceback.extract_stack() if f.filename.startswith(PRODUCT)]
        waits[f"{cause} in {ours[-1].name}" if ours else cause] += 1

    ends_there = bool(wrappers)
    if goal := kwargs.get("device"):
        ends_there = goal.type == DEVICE.type
        kwargs = kwargs | {"device": HOST} if ends_there else kwargs
    elif name == "copy_":
        ends_there = is_there(args[0])
    args, kwargs = pytree.tree_map_only(DeviceTensor, lambda x: x.on_host, (args, kwargs))
    outputs = operator(*args, **kwargs)
    if not ends_there:
        return outputs
    if name == "_pack_padded_sequence":  # Its batch sizes stay on the host.
        return DeviceTensor(outputs[0]), outputs[1]

    def wrapped(values):
        return wrappers[id(values)] if id(values) in wrappers else DeviceTensor(values)

    return pytree.tree_map_only(torch.Tensor, wrapped, outputs)


class Operators(TorchDispatchMode):
    """For those that take no tensor, such as `torch.zeros`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


class Literals(TorchFunctionMode):
    """`torch.tensor` fills its result behind the dispatcher's back."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_literal = function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if is_literal and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": HOST}).to(DEVICE)
        return function(*args, **kwargs)


def lstm_cell(from_input, from_hidden, cell, *biases):
    """PyTorch expects every device but the CPU to have this kernel."""
    enter, forget, candidate, leave = sum(biases, from_input + from_hidden).chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell


def train(algorithm, name, device):
    """The waits of the last step, and the loss of a batch after it."""
    process.choose(device, is_data_parallel=False)
    torch.manual_seed(0)
    definition = load_definition(name, "smoke", framework="pytorch")
    workload = workloads.build_workload(definition, "pytorch")
    data = workloads.open_data(
        definition, workloads.find_data(definition, store.Locations(DATA_DIR))
    )

    def placed(batch):
        arrays = workload.lay_out(batch)
        return map_leaves(lambda x: torch.from_numpy(x).to(device, non_blocking=True), arrays)

    submission, key = resolve(algorithm, "pytorch").load(), np.zeros(2, np.int32)
    model, _ = workload.init_model_fn(key)
    state = submission.init_optimizer_state(workload, model, None, None, key)
    given = {"optimizer_state": state, "current_param_container": model, "model_state": None}
    batches = data.train_batches(definition.batch_size, 0, stream.Shard())
    for step in range(STEPS):
        waits.clear()
        submission.update_params(**given, batch=placed(batches(step)), global_step=step, rng=key)
    of_a_step = dict(waits)
    submission.prepare_for_eval(**given, rng=key)
    batch = next(iter(data.eval_batches("validation", 4, 0, stream.Shard())))()
    outputs = workload.predict(model, None, placed(batch.batch))
    metrics = workload.summarize([workload.tally(map_leaves(to_numpy, outputs), batch)])
    return of_a_step, metrics.get("loss", metrics.get("ctc_loss"))


def to_numpy(tensor):
    return tensor.cpu().numpy()


if __name__ == "__main__":
    torch.pretend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch.__future__.set_swap_module_params_on_conversion(True)  # Tied weights stay tied.
    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
    for pair in itertools.product(*(names.split(",") for names in sys.argv[1:3])):
        with Literals(), Operators(), torch.autograd.set_multithreading_enabled(False):
            found, loss = train(*pair, DEVICE)
        losses = {"loss": loss, "loss_on_host": train(*pair, HOST)[1]}
        print(json.dumps({"algorithm": pair[0], "workload": pair[1], "waits": found} | losses))
