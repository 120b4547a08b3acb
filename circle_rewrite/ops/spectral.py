"""The real Fourier transform, and the operators that make real numbers of its result."""

from circle_rewrite.ir import DType, Inferred, Node, Read, Reads
from circle_rewrite.ops.axes import parallel_except
from circle_rewrite.ops.elementwise import elementwise_reads
from circle_rewrite.ops.registry import describe
from circle_rewrite.ops.shapes import entries, same_as_input, shape_of


def _spectrum_shape(node: Node) -> Inferred:
    rows, columns = entries(node.sizes)
    return (*shape_of(node.x)[:-2], rows, None if columns is None else columns // 2 + 1)


def _spectrum_reads(node: Node) -> Reads:
    rank = len(shape_of(node.x))
    return parallel_except(node, {axis: Read(axis) for axis in (rank - 2, rank - 1)})


def _part_type(node: Node) -> DType:
    return DType.FLOAT64 if node.x.dtype is DType.COMPLEX128 else DType.FLOAT32


describe(
    "RFFT2D",
    "x sizes",
    shape=_spectrum_shape,
    reads=_spectrum_reads,
    dtype=lambda node: DType.COMPLEX64,
)
for _name in ("COMPLEX_ABS", "REAL", "IMAG"):
    describe(_name, "x", shape=same_as_input, reads=elementwise_reads, dtype=_part_type)
