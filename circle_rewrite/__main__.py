"""The process around the command."""

import gc
import io
import os
import signal
import sys


def run() -> None:
    # Models run in parallel as processes, and BLAS threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that files are cleaned up.
    gc.set_threshold(200_000)  # Importing makes many objects and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log may not take every name.
    from circle_rewrite.cli import main

    try:
        main(prog_name="circle-rewrite")
    finally:
        gc.freeze()  # Taking a large graph apart at exit would only cost time.


if __name__ == "__main__":
    run()
