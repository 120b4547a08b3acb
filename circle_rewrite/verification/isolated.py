"""The process around a worker: `python isolated.py WORKER.py`, with pickles in and out."""

import os
import pickle
import runpy
import signal
import sys
import threading
import time


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    # Python's own handler cannot run while the interpreter does, and a model may never end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    # Kernels may print, so the answer goes through a private copy of standard output.
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        run = runpy.run_path(sys.argv[1])["run"]
        pickle.dump(run(*pickle.load(sys.stdin.buffer)), answers)
