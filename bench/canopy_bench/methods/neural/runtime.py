"""Where the work runs: the device, the precision, and this process's place among those of `torchrun`."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed, nn

from canopy_bench.core.errors import InputError, as_input_errors
from canopy_bench.core.jobs import Executor
from canopy_bench.core.progress import log

Item = TypeVar("Item")
Value = TypeVar("Value")
_CUDA_WORKERS = 4
_FEW_WEIGHTS = 1_000_000
# Only torch's own allocator on a GPU raises an error of its own type. The host, CUDA, cuBLAS, cuDNN and NCCL say:
_NO_MEMORY = re.compile("can't allocate memory|not enough memory|bad_alloc|out of memory|_ALLOC(ATION)?_FAILED")
# The other processes wait while the first scores and writes results, or assembles a map.
_WAIT = timedelta(hours=6)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "float32"
    rank: int = 0
    size: int = 1
    compile: bool = False
    workers: int = 0

    @classmethod
    def choose(
        cls, device: str = "auto", precision: str = "auto", compile: bool = False, workers: int | None = None
    ) -> "Runtime":
        chosen = _device(device)
        if precision == "auto":
            precision = "bfloat16" if has_bfloat16(chosen) else "float32"
        if workers is None:
            workers = min(_CUDA_WORKERS, os.cpu_count() or 1) if chosen.type == "cuda" else 0
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        return cls(chosen, precision, rank, size, compile, workers)

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes and prints."""
        return self.rank == 0

    @contextmanager
    def active(self) -> Iterator["Runtime"]:
        """Wraps a whole command. No process leaves before the others: torchrun would kill those that stay."""
        # Without determinism, a CPU adds the gradients of labels that share a pixel in any order.
        with _own_settings(deterministic=self.device.type == "cpu"), self.computing():
            if self.device.type == "cuda":
                # From torch 2.15 each product would take a new workspace, which would count as the model's VRAM.
                os.environ.setdefault("TORCH_CUBLAS_WORKSPACE_CACHE", "1")
                torch.cuda.set_device(self.device)
            if self.size > 1:
                distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=_WAIT)
            yield self
        # Not after an error, when it could wait for processes that are themselves waiting for this one.
        if self.size > 1:
            self._meet()
            distributed.destroy_process_group()

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Wraps any work on the device: float32 is float32, and a lack of memory is a MemoryError."""
        try:
            with _without_tf32() if self.device.type == "cuda" else nullcontext():
                yield
        except (RuntimeError, InputError) as error:
            if is_out_of_memory(error):
                raise MemoryError from error
            raise

    def choose_threads(self, network: nn.Module) -> None:
        """A small network gets one thread while the runtime is active, unless the user has set their number.

        Its threads would mostly wait for each other, and for long on a busy machine. Jobs then use the other cores.
        """
        is_small = sum(weight.numel() for weight in network.parameters() if weight.requires_grad) < _FEW_WEIGHTS
        if is_small and self.device.type == "cpu" and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def upload(self, tensor: Tensor) -> Tensor:
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def share(self, work: Callable[[], Value]) -> Value:
        """Runs `work` in the leading process, and gives all its result or its InputError. They wait for it."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                with as_input_errors(), self.computing():
                    outcome = [work()]
            except InputError as error:
                outcome = [InputError(str(error))]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            self._meet()  # or the first could end before its message has left
            raise outcome[0]
        return cast(Value, outcome[0])

    def collect(self, value: Value) -> list[Value]:
        """Gives the leading process every process's value. The others get only their own."""
        if self.size == 1:
            return [value]
        values = [value] * self.size
        distributed.gather_object(value, values if self.leads else None)
        return values if self.leads else [value]

    def can_spread(self, executor: Executor, threads: int | None = None) -> bool:
        """Jobs stay in this process under torchrun, which has its own workers, and on this machine's GPU."""
        has_cores = self.device.type == "cpu" and executor.processes(threads or torch.get_num_threads()) > 1
        return self.size == 1 and (has_cores or executor.scheduler is not None)

    def map(
        self,
        executor: Executor,
        title: str,
        function: Callable[[Item], Value],
        items: Sequence[Item],
        *,
        threads: int | None = None,
        are_long: bool = False,
    ) -> Iterator[Value]:
        """Runs jobs that use torch. Rounding follows the number of threads, so each job has as many as this process.

        `threads` is for jobs that run no network, and says how many cores one keeps busy.
        """
        own_threads, alone = torch.get_num_threads(), replace(self, rank=0, size=1)

        def job(item: Item) -> Value:
            with alone.active():
                torch.set_num_threads(own_threads)
                return function(item)

        if not self.can_spread(executor, threads):
            return Executor(jobs=1).map(title, function, items)
        # Forking saves each worker ten seconds of imports, but no threads survive it: neither torch's own, nor
        # those that it starts for a GPU or to compile.
        can_fork = own_threads == 1 and not (torch.accelerator.is_available() or self.compile)
        return executor.map(title, job, items, threads=threads or own_threads, can_fork=can_fork, are_long=are_long)

    def _meet(self) -> None:
        distributed.barrier(device_ids=[self.device.index] if self.device.type == "cuda" else None)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def _own_settings(deterministic: bool) -> Iterator[None]:
    """The caller's determinism and number of threads come back afterwards."""
    settings: Any = torch.utils.deterministic
    enabled, fills = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory
    warn_only, threads = torch.is_deterministic_algorithms_warn_only_enabled(), torch.get_num_threads()
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    settings.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        settings.fill_uninitialized_memory = fills
        torch.set_num_threads(threads)


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default cuDNN rounds the inputs of a float32 convolution to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # Of torch's two sets of switches, the newer can always be read, and the older sets both.
    convolutions, products = cudnn.conv.fp32_precision == "tf32", matmul.fp32_precision == "tf32"
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = convolutions, products


def has_bfloat16(device: torch.device) -> bool:
    """Tells whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"There is no device '{name}'. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"--device {name} needs a GPU, and torch finds none. Use --device cpu.")
    if ":" in name and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise InputError(f"--device {name} would put every process on one GPU. Use --device cuda.")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(
            f"There is no GPU number {index}: torch finds {torch.cuda.device_count()}. "
            "Choose a lower one, or start fewer processes."
        )
    gpu = torch.device("cuda", index)
    try:
        torch.ones(1, device=gpu).item()  # `is_available` is true of any GPU that the driver knows, usable or not.
        return gpu
    except RuntimeError as error:
        fault = str(error).partition("\n")[0]
    if "no kernel image" not in fault:
        raise InputError(f"GPU {index} cannot be used ({fault}). Free it, choose another, or use --device cpu.")
    cause = f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(gpu)}"
    # Processes of one run cannot be on different kinds of device.
    if name != "auto" or int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(f"{cause}. Install a build of torch for it, or use --device cpu.")
    log.warning(f"{cause}, so the CPU is used. Install a build of torch for it.")
    return torch.device("cpu")
