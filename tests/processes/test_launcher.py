"""The launcher, with real ranks that need no framework."""

import os
import signal
import time

import pytest

from algoperf import InputError
from algoperf.errors import RankFailedError, require_choice
from algoperf.processes import launcher

TWO_RANKS = launcher.Job(workers=2)
STOPS_THE_LAUNCHER = "os.environ['RANK'] == '0' or os.kill(os.getppid(), 15); time.sleep(60)"


def launch(code):
    return launcher.launch(TWO_RANKS, ["-c", f"import os, signal, sys, time; {code}"])


def test_a_call_returns_the_value_of_the_hosts_first_rank():
    assert launcher.call(launcher.Job(workers=2, hosts=3, host_rank=1), os.getenv, "RANK") == "2"


def test_a_call_raises_a_refusal_again_and_names_any_other_failure():
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        launcher.call(TWO_RANKS, require_choice, "workload", "mnsit", ["mnist"])
    with pytest.raises(RankFailedError):
        launcher.call(TWO_RANKS, int, "x")


def test_a_signal_gives_its_status_even_before_the_ranks_can_save():
    handler = signal.getsignal(signal.SIGTERM)
    assert launch(f"time.sleep(0.2); {STOPS_THE_LAUNCHER}") == 143
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("sys.exit(1) if os.environ['RANK'] == '1' else time.sleep(60)", 1),
        (f"signal.signal(15, signal.SIG_IGN); time.sleep(0.2); {STOPS_THE_LAUNCHER}", 143),
    ],
    ids=["after a failure", "after a signal"],
)
def test_ranks_that_hang_are_ended(monkeypatch, code, status):
    monkeypatch.setattr(launcher, "_FAILURE_GRACE_SEC", 0.1)
    monkeypatch.setattr(launcher, "_CHECKPOINT_GRACE_SEC", 0.1)
    began = time.monotonic()
    assert launch(code) == status and time.monotonic() - began < 30
