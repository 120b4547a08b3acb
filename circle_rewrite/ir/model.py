"""A whole file: subgraphs, signatures, metadata and associated files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from circle_rewrite.ir.buffer import Buffer
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.value import Value

if TYPE_CHECKING:
    from zipfile import ZipInfo


@dataclass(eq=False, repr=False)
class Signature:
    """An entry point, with its own names for the graph's inputs and outputs."""

    key: str
    graph: Graph
    inputs: dict[str, Value]
    outputs: dict[str, Value]

    def inner_tensors(self) -> list[Value]:
        """Older converters added QUANTIZE at the edges, and left the signature inside it."""
        inputs = [value for value in self.inputs.values() if value not in self.graph.inputs]
        return inputs + [v for v in self.outputs.values() if v not in self.graph.outputs]


@dataclass(eq=False, repr=False)
class Metadata:
    """One named entry of the file's metadata."""

    name: str
    data: Buffer
    revision: int = 0
    """The revision of the model that the entry describes."""


@dataclass(eq=False, repr=False)
class Archive:
    """The ZIP of labels and vocabularies at the end of a file."""

    files: list[tuple[ZipInfo, bytes]]
    comment: bytes = b""
    suffix: bytes = b""
    """Bytes after the ZIP."""


@dataclass(eq=False, repr=False)
class Model:
    """What `load` returns, and what `optimize` changes in place."""

    graphs: list[Graph]
    """The first is the main one."""
    format: str = "tflite"
    signatures: list[Signature] = field(default_factory=list)
    metadata: list[Metadata] = field(default_factory=list)
    unnamed_metadata: list[Buffer] = field(default_factory=list)
    archive: Archive | None = None
    trailer: Buffer | None = None
    """Bytes after the flatbuffer that are not a ZIP."""
    offset_buffers: bool = False
    """Whether weights are stored after the flatbuffer even though the file is under 2 GB."""
    shares_vectors: bool = False
    """Whether equal zero points, names and shapes of constants are stored once."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the file that only need to be written back."""
    source: Buffer | None = None
    """The file that the model was read from."""
    source_names: list[str] = field(default_factory=list)
    """The name of each operator that an origin can refer to."""
    sealed: str | None = None
    """Why the file has to stay byte for byte as it is, if it does."""
    _own_edits: int = 0

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    @property
    def revision(self) -> int:
        """0 as read, and higher after every edit of a graph or of the list of graphs."""
        return self._own_edits + sum(graph.revision for graph in self.graphs)

    def clone(self) -> Model:
        """An independent copy. It is cheap, since the two share their read-only weights."""
        return Cloner({}).model(self)

    def keep_signature_tensors(self) -> None:
        """Rewrites then treat each like an output, although a memory plan may reuse its place."""
        for signature in self.signatures:
            for value in signature.inner_tensors():
                value.is_output = True
                if not value.producer and value not in signature.graph.unused:
                    signature.graph.unused.append(value)  # It outlives the nodes that read it.

    def entry_graphs(self) -> list[Graph]:
        """The main graph, and those that signatures name."""
        return list(dict.fromkeys([self.main, *(each.graph for each in self.signatures)]))

    def nodes(self) -> Iterator[Node]:
        for graph in self.graphs:
            yield from graph

    def values(self) -> list[Value]:
        return [value for graph in self.graphs for value in graph.values()]

    def callers(self) -> Counter[Graph]:
        """How many operators call each subgraph."""
        return Counter(callee for node in self.nodes() for callee in node.subgraphs)

    def operator_counts(self) -> Counter[str]:
        return Counter(node.kind for node in self.nodes())

    def set_graphs(self, graphs: list[Graph]) -> None:
        revision = self.revision
        self.graphs = graphs
        self._own_edits += revision + 1 - self.revision

    def find_metadata(self, name: str) -> Metadata | None:
        return next((entry for entry in self.metadata if entry.name == name), None)

    def set_metadata(self, name: str, data: bytes | None) -> None:
        """Add or replace an entry that describes the model as it is now. None removes it."""
        self.metadata = [entry for entry in self.metadata if entry.name != name]
        if data is not None:
            self.metadata.append(Metadata(name, Buffer(data), self.revision))
