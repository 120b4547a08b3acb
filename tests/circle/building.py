"""Circle models for tests: from the graph builder, and from Samsung's published bindings."""

import importlib

import flatbuffers
import pytest

from tests.support import model_of


def circle(build, *shapes):
    """The Circle model of `build(g, *inputs)`."""
    model = model_of(build, *map(list, shapes))
    model.format = "circle"
    return model


class Bindings:
    """One release of the schema. `bindings.Tensor(name="x")` is a table with those fields."""

    def __init__(self, release="v0_10"):
        self._package = pytest.importorskip(f"circle_schema.{release}.circle").__name__

    def module(self, name):
        return importlib.import_module(f"{self._package}.{name}")

    def code(self, enum, member):
        return getattr(getattr(self.module(enum), enum), member)

    def __getattr__(self, name):
        def table(**fields):
            made = getattr(self.module(name), name + "T")()
            assert fields.keys() <= vars(made).keys()
            vars(made).update(fields)
            return made

        return table

    def one_operator(self, kind, inputs=1, options=None, **fields):
        """A model of one operator on float tensors, as an object to change and then `pack`."""
        operator = self.Operator(inputs=list(range(inputs)), outputs=[inputs])
        if options:
            operator.builtinOptionsType = self.code("BuiltinOptions", options)
            operator.builtinOptions = getattr(self, options)(**fields)
        graph = self.SubGraph(
            tensors=[self.Tensor(name=f"t{n}", shape=[1, 2, 4, 4]) for n in range(inputs + 1)],
            inputs=list(range(inputs)),
            outputs=[inputs],
            operators=[operator],
        )
        code = self.code("BuiltinOperator", kind)
        codes = [self.OperatorCode(deprecatedBuiltinCode=min(code, 127), builtinCode=code)]
        return self.Model(operatorCodes=codes, subgraphs=[graph], buffers=[self.Buffer()])

    def pack(self, model):
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"CIR0")
        return bytes(builder.Output())

    def unpack(self, data):
        assert data[4:8] == b"CIR0"
        module = self.module("Model")
        return module.ModelT.InitFromObj(module.Model.GetRootAs(data, 0))


def plain(table):
    """A table of the bindings as dictionaries and lists, to compare."""
    if hasattr(table, "tolist"):
        return table.tolist()
    if isinstance(table, list):
        return list(map(plain, table))
    if hasattr(table, "Pack"):
        return {name: plain(value) for name, value in vars(table).items()}
    return table
