"""Runs a Python program in a fork of a server that has already imported a framework.

Importing takes seconds, which is longer than most tests' programs run. The server imports none of
algoperf and starts no backend, so each fork is a real process that begins with no state of ours.
Forks share the server's hash seed, and whatever the framework read from the environment at import.
"""

import atexit
import gc
import importlib
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import NamedTuple

PRELOADED = {
    "pytorch": ("torch", "torch._dynamo", "torch.distributed.launcher.api"),
    "jax": ("jax", "flax.linen", "optax"),
}
_READ_AT_IMPORT = ("PYTHON", "JAX_", "XLA_FLAGS", "OMP_", "TORCH_")


class Program(NamedTuple):
    arguments: list[str]
    """A script, `-m` and a module, or `-c` and code; and then the program's own arguments."""
    env: dict[str, str]
    cwd: str
    timeout_sec: int
    ranks: int
    port: int


class Server:
    """It starts with the first program, and ends with the process that owns it."""

    def __init__(self, framework, env):
        command = [sys.executable, "-P", __file__, framework]
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        atexit.register(self._process.communicate)

    def run(self, program):
        """Returns what `subprocess.run` does when it captures text."""
        with tempfile.TemporaryDirectory() as folder:
            outputs = [Path(folder, name) for name in ("stdout", "stderr")]
            pickle.dump((tuple(program), outputs), self._process.stdin)
            self._process.stdin.flush()
            status, has_timed_out = pickle.load(self._process.stdout)
            stdout, stderr = map(Path.read_text, outputs)
        if has_timed_out:
            raise subprocess.TimeoutExpired(program.arguments, program.timeout_sec, stdout, stderr)
        return subprocess.CompletedProcess(program.arguments, status, stdout, stderr)


def can_set(variables):
    """Whether a fork would still heed these variables."""
    return not any(name.startswith(_READ_AT_IMPORT) for name in variables)


def _serve():
    """Returns only in a fork, with the program that the fork is to run."""
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        while requests.peek():
            fields, outputs = pickle.load(requests)
            program = Program(*fields)
            if not (child := os.fork()):
                for descriptor, path in enumerate(outputs, start=1):
                    with path.open("ab") as file:
                        os.dup2(file.fileno(), descriptor)
                return program
            pickle.dump(_wait(child, program.timeout_sec), replies)
            replies.flush()
    os._exit(0)


def _wait(child, timeout_sec):
    usual = signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(timeout_sec)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    has_timed_out = signal.alarm(0) == 0
    signal.signal(signal.SIGALRM, usual)
    return status, has_timed_out


def _execute(arguments):
    """As the interpreter does with this command line."""
    # Forks would otherwise share their random numbers, and hide a seed that was never set.
    sys.modules["numpy"].random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    first, *rest = arguments
    sys.path.insert(0, {"-c": "", "-m": os.getcwd()}.get(first, str(Path(first).resolve().parent)))
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else arguments
    if first == "-c":
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    elif first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(first, run_name="__main__")


def _launch(program):
    """With torchrun's own launcher, which here forks its ranks."""
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=program.ranks,
        run_id="none",
        rdzv_backend="static",
        rdzv_endpoint=f"127.0.0.1:{program.port}",
        rdzv_configs={"rank": 0},
        local_addr="127.0.0.1",
        max_restarts=0,
        start_method="fork",
    )
    elastic_launch(config, _be_a_rank)(program.arguments)


def _be_a_rank(arguments):
    """A fork inherits the launcher's signal handlers, and would end without its exit functions."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit._clear()
    try:
        _execute(arguments)
    except SystemExit as ending:
        if ending.code:  # Of a rank that succeeds, the launcher awaits a return.
            raise
    finally:
        atexit._run_exitfuncs()


def _main(*frameworks):
    gc.disable()
    for framework in frameworks:
        for module in PRELOADED[framework]:
            importlib.import_module(module)
    gc.freeze()  # A collection would touch, and so copy, every page in each fork.
    gc.enable()
    program = _serve()
    os.environ.clear()
    os.environ.update(program.env)
    os.chdir(program.cwd)
    if program.ranks > 1:
        _launch(program)
    else:
        _execute(program.arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
