"""Calls a function in a fresh process, so that a crash or an endless loop is only a result.

Importing an interpreter takes far longer than running a small model. So a server process imports
it once, stays, and forks for each call.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from circle_rewrite.runtime.base import RunError

T = TypeVar("T")

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
_idle: dict[tuple[int, str], list["subprocess.Popen[bytes]"]] = defaultdict(list)
"""Servers by process and library: a forked process must not talk to those of its parent."""


class InterpreterDied(RunError):
    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


def in_worker(library: str, timeout: float, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)` in a process that has imported `library`. All of it is pickled."""
    idle = _idle[os.getpid(), library]
    server = _server(idle, library)
    assert server.stdin and server.stdout
    try:
        pickle.dump((os.getcwd(), timeout, pickle.dumps((function, arguments))), server.stdin)
        server.stdin.flush()
        answer = pickle.load(server.stdout)
    except BaseException as error:
        server.terminate()
        if isinstance(error, EOFError | BrokenPipeError):
            raise InterpreterDied("the interpreter's process was stopped") from None
        raise
    idle.append(server)
    if isinstance(answer, InterpreterDied):
        raise answer
    return pickle.loads(answer)


def _server(idle: list["subprocess.Popen[bytes]"], library: str) -> "subprocess.Popen[bytes]":
    with suppress(IndexError):
        while (server := idle.pop()).poll() is not None:
            pass
        return server
    command = [sys.executable, "-c", _START, library, *map(os.path.abspath, sys.path)]
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere)


def serve(library: str) -> None:
    """The server's loop. It ends with the client, when standard input does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    client, answers = os.getppid(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Kernels may print.
    with suppress(ImportError):  # The call meets it again, and reports it.
        import_module(library)
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        folder, timeout, call = pickle.load(sys.stdin.buffer)
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_answer, args=(folder, call, sender))
        child.start()
        sender.close()
        try:
            pickle.dump(_await(child, receiver, timeout, client), answers)
            answers.flush()
        finally:
            child.kill()
            child.join()


def _await(child: Any, receiver: Connection, timeout: float, client: int) -> object:
    deadline = time.monotonic() + timeout
    while not receiver.poll(min(timeout, 0.2)):
        if time.monotonic() >= deadline or os.getppid() != client:
            return InterpreterDied(f"the interpreter did not finish within {timeout:g} s", True)
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        status = child.exitcode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return InterpreterDied(f"the interpreter crashed ({cause})")


def _answer(folder: str, call: bytes, sender: Connection) -> None:
    try:
        os.chdir(folder)
        function, arguments = pickle.loads(call)
        sender.send(pickle.dumps(function(*arguments)))
    except Exception as error:
        sender.send(InterpreterDied(f"the interpreter failed ({type(error).__name__}: {error})"))


@contextmanager
def captured_log() -> Iterator[IO[bytes]]:
    """Runtimes say what is wrong, and much else, only on standard error."""
    with tempfile.TemporaryFile() as log, open(os.dup(2), "wb") as standard_error:
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(standard_error.fileno(), 2)


def text_of(log: IO[bytes]) -> str:
    log.seek(0)
    return " ".join(log.read().decode(errors="replace").split())
