"""The process around the command."""

import atexit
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
    status: object = None

    @atexit.register  # The first to be registered runs last.
    def leave() -> None:
        """Taking the graph and the modules apart would only cost time."""
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    from circle_rewrite.cli import main

    try:
        main(prog_name="circle-rewrite")
    except SystemExit as end:
        status = end.code
        raise


if __name__ == "__main__":
    run()
