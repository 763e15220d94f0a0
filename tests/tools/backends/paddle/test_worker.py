"""The worker, with functions that need no Paddle."""

import ctypes
import os
import re
import subprocess
import sys
import time

import pytest

from irtool import IRError
from irtool.tools.backends.paddle import worker as module
from irtool.tools.backends.paddle.worker import Failure, Worker


@pytest.fixture(params=["shared", "forked", "restarted"])
def worker(request, monkeypatch):
    if request.param == "restarted":
        monkeypatch.setattr(module, "_FORKS", False)
    with Worker({"COLOUR": "red"}, isolated=request.param != "shared", setup=os.getpid) as started:
        yield started


def test_a_call_gives_its_result_and_its_log(worker):
    assert worker.call(os.getenv, "COLOUR") == "red"
    assert worker.call(bytes, 1 << 20) == bytes(1 << 20)
    worker.call(print, "first")
    worker.call(os.write, 1, b"second")
    assert worker.log == "second"


@pytest.mark.parametrize(
    ("call", "kind", "reason"),
    [
        ((int, "x"), "raised", "ValueError: invalid literal"),
        ((os._exit, 3), "ended", "its process ended (exit status 3)"),
        ((ctypes.string_at, 0), "ended", "its process ended (Segmentation fault)"),
    ],
)
def test_a_failure_is_described_and_spares_the_next_call(worker, call, kind, reason):
    with pytest.raises(Failure, match=re.escape(reason)) as caught:
        worker.call(*call)
    assert caught.value.kind == kind
    assert worker.call(abs, -2) == 2


def test_a_call_that_hangs_is_stopped(worker):
    with pytest.raises(Failure, match=r"did not finish in 0\.1 s"):
        worker.call(time.sleep, 1000, timeout=0.1)
    assert worker.call(abs, -2) == 2


def test_only_isolated_calls_get_processes_of_their_own(worker, request):
    is_same = worker.call(os.getpid) == worker.call(os.getpid)
    assert is_same == ("shared" in request.node.name)


def test_a_call_is_not_blamed_for_what_an_earlier_one_left():
    with Worker(setup=os.getpid) as worker:
        worker.call(exec, "import builtins, os; builtins.abs = os._exit")
        assert worker.call(eval, "abs(-2)") == 2


def test_a_process_that_cannot_start_is_no_failure_of_the_call():
    with Worker(setup=os.abort) as worker, pytest.raises(IRError, match="does not start") as caught:
        worker.call(abs, 1)
    assert not isinstance(caught.value, Failure)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the call must let go of the lock")
@pytest.mark.parametrize("isolated", [False, True])
def test_a_busy_child_dies_with_its_parent(tmp_path, isolated):
    os.mkfifo(fifo := tmp_path / "fifo")
    # A sum in C never lets go of Python's lock.
    hang = f"import itertools; held = open({str(fifo)!r}, 'w'); sum(itertools.repeat(0))"
    script = f"""import os
from irtool.tools.backends.paddle.worker import Worker
Worker(isolated={isolated}, setup=os.getpid).call(exec, {hang!r})"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent, fifo.open() as held:
        parent.kill()
        assert held.read() == ""  # it returns when the child has gone
