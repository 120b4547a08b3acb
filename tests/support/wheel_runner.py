"""A runner on the tflite-micro wheel, and an example of the protocol in `docs/devices.md`."""

import json
import sys
from pathlib import Path
from time import perf_counter_ns

import numpy as np
from tflite_micro.python.tflite_micro import runtime


def main(model, inputs, outputs, calls):
    content = Path(model).read_bytes()
    graph = runtime.schema_fb.Model.GetRootAs(content).Subgraphs(0)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=1 << 24)
    with open(inputs, "rb") as given, open(outputs, "wb") as results:
        for _ in range(int(calls)):
            for position in range(graph.InputsLength()):
                port = interpreter.get_input_details(position)
                numbers = np.fromfile(given, port["dtype"], np.prod(port["shape"]))
                interpreter.set_input(numbers.reshape(port["shape"]), position)
            start = perf_counter_ns()
            interpreter.invoke()
            ticks = perf_counter_ns() - start
            for position in range(graph.OutputsLength()):
                results.write(interpreter.get_output(position).tobytes())
    print(json.dumps({"ticks": ticks}))


if __name__ == "__main__":
    main(*sys.argv[1:])
