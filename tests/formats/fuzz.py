"""A seeded mutator for the reader and everything behind it.

`python -m tests.formats.fuzz FIRST COUNT [FOLDER...]` runs a long series under a cap on memory and
on each input's time. Models under 64 kB in the folders join the seeds.
"""

import random
import resource
import signal
import struct
import sys
import traceback
from collections import Counter
from functools import cache
from pathlib import Path

from circle_rewrite import ModelError, convert, inspect, optimize
from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.formats.decoder import Decoder
from circle_rewrite.formats.encoder import Encoder
from circle_rewrite.ir import Buffer, model_text
from circle_rewrite.schema import schema_of
from tests.random_graphs.generator import random_model
from tests.support.files import TESTDATA

_NUMBERS = [0, 1, 2, 3, 4, 5, 7, 9, 17, 127, 255, -1, -2, -5, 2**15, 2**30, 2**31 - 1, -(2**31)]
_CPU_SECONDS_EACH = 10
_CPU_SECONDS_TO_FIT = 20  # What the search for the least RAM may take on a real model.
_MEMORY_BYTES = 3 << 30
_OPTIONS = [
    *({"target": name} for name in ("tflm", "gpu", "ethos-u", "cortex-m55")),
    {"target": "cortex-m4", "max_ram": "min"},
    {"runtime": "2.7"},
    {"exact": True},
    {"quantize": "weights"},
    {"quantize": "float16"},
]


@cache
def seed_files(folders):
    paths = sorted(path for folder in (TESTDATA, *folders) for path in Path(folder).iterdir())
    files = [
        p.read_bytes()
        for p in paths
        if p.suffix in (".tflite", ".circle") and p.stat().st_size < 64_000
    ]
    for seed in range(200 if folders else 40):
        model = random_model(seed)
        if seed % 8 == 0:
            convert(model, "circle")
        files.append(to_bytes(model))
    return files


def mutate_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 4, 16])):
        at = chance.randrange(len(data) - 8)
        kind = chance.random()
        if kind < 0.5:
            struct.pack_into("<i", data, at & ~3, chance.choice(_NUMBERS))
        elif kind < 0.8:
            data[at] = chance.choice([data[at] ^ 1 << chance.randrange(8), (data[at] + 1) % 256])
        else:
            source = chance.randrange(len(data) - 8) & ~3
            data[at & ~3 : (at & ~3) + 4] = data[source : source + 4]
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.03 else data)


def mutate_meaning(data, chance):
    """A well-formed flatbuffer that says something odd, which gets past the reader more often."""
    schema = schema_of("tflite" if data[4:8] == b"TFL3" else "circle")
    model = Decoder(data, schema).root("Model")
    graph = chance.choice(model["subgraphs"])
    for _ in range(chance.choice([1, 1, 2, 3])):
        tensor = chance.choice(graph["tensors"])
        operator = chance.choice(graph["operators"] or [tensor])
        options = (operator.get("builtin_options") or ("", {}))[1]
        buffer = model["buffers"][tensor["buffer"] % len(model["buffers"])]
        code = chance.choice(model["operator_codes"])
        tables = [operator, operator, tensor, tensor, options, tensor["quantization"], buffer, code]
        table = chance.choice(tables) or tensor
        if fields := [name for name, value in table.items() if _is_numeric(value)]:
            name = chance.choice(fields)
            table[name] = _changed(table[name], chance)
    encoder = Encoder(schema)
    encoder.finish("Model", model, data[4:8])
    return b"".join(encoder.chunks())


def _is_numeric(value):
    return isinstance(
        value[0] if isinstance(value, tuple) and value else value, int | float | Buffer
    )


def _changed(value, chance):
    if isinstance(value, Buffer):
        data = bytearray(bytes(value).ljust(4, b"\0"))
        word = chance.choice([*_NUMBERS, 0x7F800000])
        struct.pack_into("<i", data, chance.randrange(len(data) - 3) & ~3, word)
        return Buffer(bytes(data))
    if not isinstance(value, tuple):
        return (
            not value
            if isinstance(value, bool)
            else chance.choice([0, 1, 2, 3, 9, chance.randrange(100)])
        )
    if chance.random() < 0.4:
        return chance.choice([value[:-1], value[1:], (), value + value[:1], value[::-1]])
    at = chance.randrange(len(value))
    return (*value[:at], chance.choice(_NUMBERS), *value[at + 1 :])


def mutant(seed, folders=()):
    chance = random.Random(seed)
    data = chance.choice(seed_files(folders))
    return (mutate_meaning if chance.random() < 0.3 else mutate_bytes)(data, chance)


def process(data, **options):
    try:
        model = from_bytes(data)
        inspect(model), model_text(model)
        optimize(model, **options)
        written = to_bytes(model)
    except ModelError:
        return "refused"
    from_bytes(written)
    return "written"


def fuzz(first, count, folders=(), before_each=lambda seconds: None):
    """How the inputs ended, and the first seed and traceback of each distinct fault."""
    outcomes, faults = Counter(), {}
    for seed in range(first, first + count):
        data = mutant(seed, folders)
        options = _OPTIONS[seed // 4 % len(_OPTIONS)] if seed % 4 == 0 else {}
        before_each(_CPU_SECONDS_TO_FIT if "max_ram" in options else _CPU_SECONDS_EACH)
        try:
            outcomes[process(data, **options)] += 1
        except Exception as error:
            outcomes["fault"] += 1
            frames = [
                frame
                for frame in traceback.extract_tb((error.__cause__ or error).__traceback__)
                if "circle_rewrite" in frame.filename
            ]
            place = " < ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames[-3:]))
            faults.setdefault(place, f"seed {seed}: {error!r:.150}")
    return outcomes, faults


def main(first, count, *folders):
    def out_of_time(*_):
        raise RuntimeError("out of time")

    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGPROF, out_of_time)
    outcomes, faults = fuzz(
        int(first),
        int(count),
        folders,
        lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds),
    )
    print(
        dict(outcomes),
        *(f"{place}\n    {fault}" for place, fault in sorted(faults.items())),
        sep="\n",
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
