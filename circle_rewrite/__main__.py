"""The entry point of the command."""

import gc
import io
import os
import signal
import sys


def run() -> None:
    # Models run in parallel as processes, and BLAS threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from circle_rewrite.cli import main  # Only now, since NumPy reads that as it loads.

    gc.freeze()  # Modules live as long as the process, so no collection needs to visit them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that files are cleaned up.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log may not take every name.
    main(prog_name="circle-rewrite")


if __name__ == "__main__":
    run()
