"""Model files for tests, and a view of them that does not go through the product's reader."""

import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from circle_rewrite import save
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, Value
from circle_rewrite.ops import GraphBuilder, builtin_op
from tests.support.graphs import signed

TESTDATA = Path(__file__).parents[2] / "testdata"


def small_model(seed=0, name="x"):
    """relu(x) + c * relu(-x), then a subtraction: six operators that become two."""
    g = GraphBuilder()
    x = g.input([1, 4, 5, 3], name=name)
    y = g.Add(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), signed(3, seed=seed)))
    return g.model(g.Sub(y, signed(3, seed=seed + 1)))


def saved(model, path):
    save(model, path)
    return path


def unpacked(model):
    """Google's object form of a model, to change as no well-behaved writer would."""
    return schema.ModelT.InitFromPackedBuf(bytearray(to_bytes(model)), 0)


def packed(objects):
    builder = flatbuffers.Builder()
    builder.Finish(objects.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def add_metadata(objects, name, data):
    objects.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
    entry = schema.MetadataT(name=name, buffer=len(objects.buffers) - 1)
    objects.metadata = [*(objects.metadata or []), entry]


def append_zip(path, files):
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def contents(data):
    """All that a file means, as Google's bindings read it, with indices into tables resolved."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)

    def buffer(index):
        found = model.buffers[index]
        if found.offset > 1:
            return data[found.offset : found.offset + found.size]
        return b"" if found.data is None else bytes(found.data)

    def code(index):
        found = model.operatorCodes[index]
        return (
            max(found.builtinCode, found.deprecatedBuiltinCode),
            found.customCode or None,
            found.version,
        )

    def plain(item):
        if isinstance(item, np.ndarray | list):
            return [
                plain(each) for each in (item.tolist() if isinstance(item, np.ndarray) else item)
            ] or None
        if not hasattr(item, "Pack"):
            return None if item == b"" else item
        fields = {name: plain(value) for name, value in vars(item).items()}
        if "builtinOptions" in fields and item.builtinOptions is None:
            fields["builtinOptionsType"] = 0  # Some converters name a table that they leave out.
        resolvers = {"buffer": buffer, "opcodeIndex": code}
        return fields | {
            name: resolvers[name](fields[name]) for name in resolvers.keys() & fields.keys()
        }

    whole = {
        name: plain(value)
        for name, value in vars(model).items()
        if name not in ("buffers", "operatorCodes")
    }
    return whole | {"metadataBuffer": [buffer(index) for index in whole["metadataBuffer"] or ()]}


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n"

WRONG_RULE = """
from circle_rewrite import rule
from circle_rewrite.rewrite import Var
from circle_rewrite.rewrite.operators import Abs

@rule(Abs(Var("x")))
def abs_is_relu(b, x):
    return b.Relu(x)
"""


def model_for_wrong_rule():
    """A correct rewrite comes before and after the place where WRONG_RULE fires."""
    g = GraphBuilder()
    magnitude = g.Abs(g.Sub(g.input([2, 3]), signed(3)))
    magnitude.name = "magnitude"
    return g.model(g.Sub(g.Tanh(magnitude), signed(3, seed=1)))


def endless_model():
    condition, body, g = GraphBuilder("condition"), GraphBuilder("body"), GraphBuilder()
    x = condition.input([1])
    graphs = (
        condition.graph(condition.Less(condition.Tanh(x), 2.0)),
        body.graph(body.Tanh(body.input([1]))),
    )
    result = Value("", DType.FLOAT32, (1,))
    g.opaque(
        builtin_op("WHILE"),
        g.input([1]),
        results=[result],
        cond_subgraph=graphs[0],
        body_subgraph=graphs[1],
    )
    return g.model(result, subgraphs=graphs)


def crashing_model():
    """ADD's kernel aborts the process when the result's scale is this small."""
    g = GraphBuilder()
    x = g.input([4], DType.INT8, Quantization.of(1.0))
    return g.model(g.Add(x, x, quantization=Quantization.of(1e-9)))
