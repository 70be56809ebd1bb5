"""A child process that runs functions on request and is frozen in between.

Engines live in workers for three reasons: their thread pools spin after a call, which would steal
a core from the next engine; their native libraries clash; and a crash must cost only one row.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self, TypeVar

Result = TypeVar("Result")

PR_SET_PDEATHSIG = 1
EXIT_SECONDS = 2


class WorkerError(Exception):
    """The function raised, or the process died. The message is one line; the log has the rest."""


class Worker:
    """Use in a `with` block. Whatever the process prints goes to `log`."""

    def __init__(self, log: Path) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        context = multiprocessing.get_context("spawn")
        self._log = log
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, log))
        self._process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The closed pipe asks for an orderly exit, in which libraries remove their own leftovers.
        self._pipe.close()
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
            self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()

    def call(self, function: Callable[..., Result], *args: object) -> Result:
        """Run `function(*args)` in the process. All its threads are stopped when this returns."""
        pid = self._process.pid
        assert pid is not None
        try:
            os.kill(pid, signal.SIGCONT)
            self._pipe.send((function, args))
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            result, error = None, f"the process died with code {self._process.exitcode}"
        else:
            os.kill(pid, signal.SIGSTOP)
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if error is not None:
            raise WorkerError(f"{error} (see {self._log})")
        return result


def _serve(pipe: Connection, log: Path) -> None:
    # A frozen process cannot notice that its parent has gone, so the kernel has to end it.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        reply: tuple[object, str | None]
        try:
            reply = function(*args), None
        except Exception as error:
            traceback.print_exc()
            reply = None, " ".join(f"{type(error).__name__}: {error}".split())[:300]
        sys.stdout.flush()
        sys.stderr.flush()
        pipe.send(reply)
