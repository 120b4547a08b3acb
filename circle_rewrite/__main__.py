"""The entry point of the command."""

import atexit
import gc
import io
import os
import signal
import sys


def run() -> None:
    # Models run in parallel as processes, and BLAS threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # Modules and graphs are many objects, and little garbage.
    from circle_rewrite.cli import main

    main.commands.get("".join(sys.argv[1:2]))  # Loads the subcommand, and NumPy with it.
    gc.freeze()  # Modules live as long as the process, so no collection needs to visit them.
    atexit.register(gc.freeze)  # Nor does the last one, since the process is ending.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that files are cleaned up.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log may not take every name.
    main(prog_name="circle-rewrite")


if __name__ == "__main__":
    run()
