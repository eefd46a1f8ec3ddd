"""The PyTorch engine. Several processes have one device each, and train with DDP."""

import contextlib
import datetime
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from algoperf import spec
from algoperf.engines.base import Engine, map_leaves
from algoperf.engines.placement import Request
from algoperf.engines.pytorch import collectives, process
from algoperf.errors import InputError
from algoperf.processes.system import ranks_on_this_host

_T = TypeVar("_T")
_WAIT_FOR_OTHER_FAILURES = datetime.timedelta(seconds=10)
_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class PytorchEngine(Engine):
    version = str(torch.__version__)
    backend = "pytorch"
    stateless_types = (dist.ProcessGroup, torch.Stream, torch.Event)
    can_compile = True

    def __init__(self, request: Request) -> None:
        if request.limits_split_size:
            _add_allocator_option("max_split_size_mb:256")
        if request.expandable_segments:
            _add_allocator_option("expandable_segments:True")
        self._device = self._choose_device(request)
        self._on_gpu = self._device.type == "cuda"
        has_tf32 = self._on_gpu and torch.cuda.is_tf32_supported()
        self.precision = request.settle_precision(has_tf32)
        use_tf32 = has_tf32 and self.precision != "fp32"
        with warnings.catch_warnings(action="ignore"):  # torch 2.9.0 alone calls these deprecated.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = use_tf32
        torch.backends.cudnn.benchmark = request.cudnn_benchmark

        process.choose(self._device, is_data_parallel=request.engine == "dp")
        use_ddp, local_rank, _, gpus = process.layout()
        process.start(use_ddp, local_rank, request.backend, request.timeout_sec)
        self.rank, self.world_size = collectives.rank(), collectives.world_size()
        self._gpus = [self._device] if self._on_gpu else []
        if request.engine == "dp":
            self._gpus = [torch.device("cuda", index) for index in range(gpus)]
        self._copies = torch.cuda.Stream(self._device) if self._on_gpu else None
        self.gpu_names = [torch.cuda.get_device_name(gpu) for gpu in self._gpus]
        self.device_count = self.world_size * max(len(self._gpus), 1)
        alone = request.engine if request.engine in ("dp", "xla") else "gpu" if gpus else "cpu"
        self.name = "ddp" if use_ddp else alone
        # The harness talks over gloo even on GPUs: NCCL would make the host wait for the device.
        # Failed ranks meet in a group of their own, where no healthy rank can answer by mistake.
        timeout = datetime.timedelta(seconds=request.timeout_sec) if request.timeout_sec else None
        self._host_group, self._failure_group = (
            dist.new_group(backend="gloo", timeout=timeout) if self.world_size > 1 else None
            for _ in range(2)
        )

    def _choose_device(self, request: Request) -> torch.device:
        device = torch.device("cpu") if request.engine == "cpu" else process.default_device()
        gpus = torch.cuda.device_count() if device.type == "cuda" else 0
        request.require_gpus(gpus, "torch", torch.version.cuda)
        if gpus and (workers := ranks_on_this_host()) > gpus:
            raise InputError(
                f"{workers} processes on this host need a GPU each, but there are {gpus}. Start "
                "fewer, or use --engine=cpu."
            )
        if request.backend == "nccl" and not gpus:
            raise InputError("--dist_backend=nccl needs GPUs. Use gloo.")
        return device

    def stage(self, batch: Any) -> Any:
        return map_leaves(self._pinned, batch) if self._on_gpu else batch

    def place(self, batch: Any) -> Any:
        return map_leaves(self._to_gpu if self._on_gpu else torch.from_numpy, batch)

    def _pinned(self, array: np.ndarray) -> torch.Tensor:
        # A new thread starts on GPU 0, where pinning would leave a context for each rank.
        with torch.cuda.device(self._device):
            return torch.from_numpy(array).pin_memory()

    def _to_gpu(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        assert self._copies is not None
        # A copy from pageable memory would wait for the previous step.
        pinned = array if isinstance(array, torch.Tensor) else self._pinned(array)
        # On a stream of its own, the copy runs beside the steps that are still queued.
        with torch.cuda.stream(self._copies):
            tensor = pinned.to(self._device, non_blocking=True)
        steps = torch.cuda.current_stream(self._device)
        steps.wait_stream(self._copies)
        tensor.record_stream(steps)
        return tensor

    def to_host(self, outputs: Any) -> Any:
        return map_leaves(lambda tensor: tensor.numpy(force=True), outputs)

    def keys(self, bits: np.ndarray) -> list[spec.RandomState]:
        # Keys are never negative, since submissions pass them to seeding functions.
        return list((bits >> 1).astype(np.int32))

    def wait(self) -> None:
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)

    def is_finite(self, params: nn.Module) -> bool:
        finite = [parameter.isfinite().all() for parameter in params.parameters()]
        return not finite or bool(torch.stack(finite).all())

    def maximum(self, values: Sequence[float]) -> list[float]:
        if self.world_size == 1:
            return list(values)
        return process.maximum(values, "cpu", self._host_group)

    def gather(self, value: _T) -> list[_T]:
        return collectives.gather_objects_over(self._host_group, value)

    def to_main(self, content: bytes, source: int) -> bytes:
        parcel = [content]
        if self.rank == source:
            dist.send_object_list(parcel, 0, self._host_group)
        elif self.is_main:
            dist.recv_object_list(parcel, source, self._host_group)
        return parcel[0]

    def all_ranks_failed(self) -> bool:
        if self.world_size > 1:
            try:
                dist.barrier(self._failure_group, async_op=True).wait(_WAIT_FOR_OTHER_FAILURES)
            except RuntimeError:
                return False
        return True

    def release(self) -> None:
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
        if self._on_gpu:
            torch.cuda.empty_cache()

    @contextlib.contextmanager
    def fair_conditions(self) -> Iterator[None]:
        with _cold_caches(), _without_denormals():
            yield

    def in_half_precision(self, model_fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        half = _HALF_TYPES[self.precision]
        with torch.autocast(self._device.type, half):
            outputs = model_fn(*args, **kwargs)
        return map_leaves(lambda x: x.float() if getattr(x, "dtype", None) == half else x, outputs)

    def unwrap(self, params: nn.Module) -> nn.Module:
        return process.unwrap(params)

    def wrapper_state(self, params: nn.Module) -> dict[str, Any]:
        return process.wrapper_state(params)

    def set_wrapper_state(self, params: nn.Module, state: dict[str, Any]) -> None:
        process.set_wrapper_state(params, state)

    def compile(self, params: nn.Module) -> None:
        # On a CPU, the gradient of a narrow, strided convolution in channels-last corrupts memory.
        options = None if self._on_gpu else {"layout_optimization": False}
        params.compile(options=options)  # Compiling in place adds no prefix to parameter names.

    def compiled(self, function: Callable[..., _T]) -> Callable[..., _T]:
        return torch.compile(function)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.manual_seed(seed)

    def seed_dropout(self, seed: int) -> None:
        torch.manual_seed(seed)

    def random_state(self) -> dict[str, Any]:
        state = super().random_state() | {"torch": torch.get_rng_state().numpy()}
        if self._on_gpu:
            state["cuda"] = torch.cuda.get_rng_state(self._device).numpy()
        return state

    def set_random_state(self, state: dict[str, Any]) -> None:
        super().set_random_state(state)
        torch.set_rng_state(torch.from_numpy(state["torch"]))
        if self._on_gpu and "cuda" in state:
            torch.cuda.set_rng_state(torch.from_numpy(state["cuda"]), self._device)


def _add_allocator_option(option: str) -> None:
    # PyTorch reads the older name first, so extend whichever is in force.
    names = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
    name = next((name for name in names if name in os.environ), names[0])
    present = os.environ.get(name, "")
    if option.partition(":")[0] not in present:
        os.environ[name] = f"{present},{option}".lstrip(",")


@contextlib.contextmanager
def _cold_caches() -> Iterator[None]:
    """Empties the compilers' disk caches for a trial, so that each pays for its own compiling."""
    before = {name: os.environ.get(name) for name in _COMPILER_CACHES}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update({name: os.path.join(folder, name) for name in before})
        try:
            yield
        finally:
            for name in before:
                os.environ.pop(name, None)
            os.environ.update({name: path for name, path in before.items() if path})


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Flushes denormals, as XLA does. On a CPU, moments below 1e-38 can double a step's time."""
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
