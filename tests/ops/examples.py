"""Random valid uses of each operator. An example gives the operands and the options."""

import numpy as np

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.ops import DESCRIBED, GraphBuilder

NARROW = (DType.INT8, DType.UINT8, DType.INT16)
EXAMPLES = {}


class Draw:
    """Makes the inputs of a graph, together with the numbers to feed them."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.g = GraphBuilder()
        self.arrays = {}
        self.dtype = DType.FLOAT32

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, lowest=1, highest=4):
        return [self.int(1, 4) for _ in range(self.int(lowest, highest))]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def broadcastable(self, shape):
        return [self.pick(1, size) for size in shape[self.int(0, len(shape)) :]]

    def activation(self):
        return self.int(0, 3) if self.dtype is DType.FLOAT32 else 0

    def numbers(self, shape, dtype, positive=False, nonzero=False):
        if dtype is DType.BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        # Halves bring out ties and how they are rounded.
        numbers = self.rng.integers(-9, 10, shape) / (2 if dtype.is_float else 1)
        if dtype.is_float and self.flag():
            numbers = numbers + self.rng.random(shape)
        if positive or dtype is DType.UINT8:
            numbers = np.abs(numbers) + 1
        return np.asarray(np.where(nonzero & (numbers == 0), 3, numbers), dtype.numpy)

    def tensor(self, shape, dtype=None, **how):
        dtype = dtype or self.dtype
        value = self.g.input(shape, dtype, quantization_for(dtype))
        self.arrays[value] = self.numbers(shape, dtype, **how)
        return value

    def constant(self, shape, dtype=None):
        dtype = dtype or self.dtype
        return self.g.constant(self.numbers(shape, dtype), dtype, quantization_for(dtype))

    def index(self, numbers):
        return self.g.constant(numbers, self.pick(DType.INT32, DType.INT64))

    def weights(self, shape, units):
        """A filter and a bias, in the types that go with the data."""
        if self.dtype not in NARROW:
            return self.constant(shape), self.constant([units])
        weights = self.constant(shape, DType.INT8 if self.dtype is DType.INT16 else self.dtype)
        wide = DType.INT64 if self.dtype is DType.INT16 else DType.INT32
        return weights, self.g.constant(np.arange(units), wide, Quantization.of(_SCALE**2))


_SCALE = 1 / 16


def quantization_for(dtype):
    return Quantization.of(_SCALE) if dtype in NARROW else None


def example(*names):
    def add(function):
        EXAMPLES.update(dict.fromkeys(names, function))
        return function

    return add


def _elementwise(*operands):
    return [name for name, op in DESCRIBED.items() if op.elementwise and op.operands == operands]


@example(*_elementwise("x"), "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "SHAPE", "RANK")
def unary(d, name):
    options = {
        "LEAKY_RELU": {"alpha": d.pick(0.2, 1.5)},
        "GELU": {"approximate": d.flag()},
        "SOFTMAX": {"beta": d.pick(1.0, 0.5)},
        "SHAPE": {"out_type": d.pick(2, 4)},
        "CAST": {"dtype": d.pick(DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL)},
        "FAKE_QUANT": {"min": -1.0, "max": 1.0, "num_bits": 8},
        "QUANTIZE": {"dtype": DType.INT8},
    }
    x = d.tensor(d.shape(), positive=name in ("SQRT", "RSQRT", "LOG"))
    return [x], options.get(name, {})


@example(*_elementwise("x", "y"))
def binary(d, name):
    shape = d.shape(0)
    x = d.tensor(d.pick(shape, d.broadcastable(shape)), positive=name == "POW")
    y = d.tensor(d.pick(shape, d.broadcastable(shape)), nonzero=True, positive=name == "POW")
    if name == "ATAN2":
        x, y = d.tensor(shape), d.tensor(shape)
    return [x, y], {"activation": d.activation()} if name in ("ADD", "SUB", "MUL", "DIV") else {}


@example("PRELU")
def prelu(d, name):
    shape = d.shape()
    return [d.tensor(shape), d.tensor(d.broadcastable(shape))], {}


@example("SELECT", "SELECT_V2")
def select(d, name):
    shape = d.shape()
    if name == "SELECT":
        shapes = d.pick(shape, shape[:1], []), shape, shape
    else:
        shapes = [d.broadcastable(shape) for _ in range(3)]
    return [d.tensor(shapes[0], DType.BOOL), *map(d.tensor, shapes[1:])], {}


@example("ADD_N", "PACK", "CONCATENATION")
def join(d, name):
    shape, count = d.shape(), d.int(2, 4)
    if name != "CONCATENATION":
        options = {"axis": d.axis(len(shape) + 1)} if name == "PACK" else {}
        return [d.tensor(shape) for _ in range(count)], options
    axis, operands = d.axis(len(shape)), []
    for _ in range(count):
        shape[axis] = d.int(1, 3)
        operands.append(d.tensor(shape))
    return operands, {"axis": axis}


@example("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def reduction(d, name):
    shape = d.shape(1, 2 if name == "REDUCE_PROD" else 4)
    axes = [d.axis(len(shape)) for _ in range(d.int(1, 3))]
    return [d.tensor(shape), axes], {"keep_dims": d.flag()}


@example("ARG_MAX", "ARG_MIN", "CUMSUM", "EXPAND_DIMS", "REVERSE_V2")
def along_one_axis(d, name):
    shape = d.shape()
    axis = d.axis(len(shape) + (name == "EXPAND_DIMS"))
    options = {
        "ARG": {"output_type": d.pick(2, 4)},
        "CUM": {"exclusive": d.flag(), "reverse": d.flag()},
    }
    return [d.tensor(shape), [axis] if name == "REVERSE_V2" else axis], options.get(name[:3], {})


@example("RESHAPE")
def reshape(d, name):
    shape = d.shape()
    target = d.rng.permutation([*shape, 1])
    target[d.int(0, len(shape))] = -1
    return [d.tensor(shape), target], {}


@example("SQUEEZE")
def squeeze(d, name):
    shape = [d.pick(1, size) for size in d.shape()]
    ones = [axis - d.pick(0, len(shape)) for axis, size in enumerate(shape) if size == 1]
    return [d.tensor(shape)], {"squeeze_dims": tuple(ones[: d.int(0, 2)])}


@example("TRANSPOSE")
def transpose(d, name):
    shape = d.shape(1, 6)
    return [d.tensor(shape), d.rng.permutation(len(shape)) - d.pick(0, len(shape))], {}


@example("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def blocks(d, name):
    (n, h, w, c), block = d.shape(4), d.int(1, 3)
    shape = [n, h * block, w * block, c] if name[0] == "S" else [n, h, w, c * block * block]
    return [d.tensor(shape)], {"block_size": block}


@example("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def batches(d, name):
    n, h, w, c = d.shape(4)
    shape = [n, 2 * h + 1, 3 * w, c] if name[0] == "S" else [6 * n, h, w, c]
    return [d.tensor(shape), [2, 3], [[1, 0], [0, 0]]], {}


@example("BROADCAST_TO", "TILE", "FILL")
def repeat(d, name):
    shape = d.shape()
    if name == "FILL":
        return [d.index(shape), d.tensor([])], {}
    small = [d.int(1, 3) for _ in shape] if name == "TILE" else d.broadcastable(shape)
    return [d.tensor(small), d.index(shape)], {}


@example("BROADCAST_ARGS")
def broadcast_args(d, name):
    shape = d.shape()
    return [d.g.constant([d.pick(1, size) for size in shape]), d.g.constant(shape[-1:])], {}


@example("RANGE")
def arange(d, name):
    start, step = d.int(-5, 5), d.pick(1, 2, -3) * (0.7 if d.dtype.is_float else 1)
    bounds = start, start + np.sign(step) * d.int(1, 9), step
    return [d.g.constant(bound, d.dtype) for bound in bounds], {}


@example("SLICE")
def slice_(d, name):
    shape = d.shape(1, 5)
    begin = [d.int(0, size - 1) for size in shape]
    sizes = [d.pick(-1, d.int(1, size - at)) for size, at in zip(shape, begin, strict=True)]
    dtype = d.pick(DType.INT32, DType.INT64)
    return [d.tensor(shape), d.g.constant(begin, dtype), d.g.constant(sizes, dtype)], {}


@example("STRIDED_SLICE")
def strided_slice(d, name):
    shape = d.shape()
    masks = dict.fromkeys(["begin", "end", "shrink_axis", "new_axis", "ellipsis"], 0)
    bounds, sizes = [], list(shape)
    while sizes and (not bounds or d.int(0, 5)):
        bit, kind = 1 << len(bounds), d.pick("new_axis", "ellipsis", "shrink_axis", "", "", "")
        if kind in ("new_axis", "ellipsis") and not masks[kind]:
            masks[kind] |= bit
            bounds.append((0, 0, 1))
            sizes = sizes[d.int(1, len(sizes)) :] if kind == "ellipsis" else sizes
        elif kind == "shrink_axis":
            masks[kind] |= bit
            bounds.append((at := d.axis(sizes.pop(0)), at + 1, 1))
        else:
            sizes.pop(0)
            masks["begin"] |= bit * d.flag()
            masks["end"] |= bit * d.flag()
            bounds.append((d.int(-5, 2), d.int(-2, 5), d.pick(1, 1, 2, -1, -2)))
    if masks["ellipsis"]:
        bounds += [(0, size, 1) for size in sizes]
    options = {f"{name}_mask": mask for name, mask in masks.items()}
    return [d.tensor(shape), *np.transpose(bounds)], options


@example("SPLIT", "SPLIT_V", "UNPACK")
def split(d, name):
    shape, count = d.shape(), d.int(1, 3)
    axis = d.axis(len(shape))
    if name == "UNPACK":
        return [d.tensor(shape)], {"axis": axis}
    shape[axis] *= count
    if name == "SPLIT":
        return [axis, d.tensor(shape)], {"num_splits": count}
    return [d.tensor(shape), d.index([*[1] * (count - 1), -1]), axis], {}


@example("GATHER")
def gather(d, name):
    shape = d.shape()
    axis = d.axis(len(shape))
    batch_dims = d.int(0, axis % len(shape)) * d.flag()
    indices = d.rng.integers(0, shape[axis], [*shape[:batch_dims], *d.shape(0, 2)])
    return [d.tensor(shape), d.index(indices)], {"axis": axis, "batch_dims": batch_dims}


@example("GATHER_ND")
def gather_nd(d, name):
    shape = d.shape()
    depth = d.int(1, len(shape))
    return [d.tensor(shape), d.index(d.rng.integers(0, shape[:depth], [*d.shape(0, 2), depth]))], {}


@example("PAD", "PADV2", "MIRROR_PAD")
def pad(d, name):
    shape = d.shape(1, 5)
    amounts = [[d.int(0, size - 1), d.int(0, size - 1)] for size in shape]
    fill = [d.constant([])] if name == "PADV2" else []
    options = {"mode": d.int(0, 1)} if name == "MIRROR_PAD" else {}
    return [d.tensor(shape), amounts, *fill], options


@example("ONE_HOT")
def one_hot(d, name):
    indices = d.tensor(d.shape(0, 3), DType.INT32)
    options = {"axis": d.int(-1, indices.rank)}
    return [indices, d.int(1, 6), d.tensor([]), d.tensor([])], options


@example("SPARSE_TO_DENSE")
def sparse_to_dense(d, name):
    shape = d.shape()
    indices = np.argwhere(d.numbers(shape, DType.BOOL))
    indices = indices if len(indices) else np.zeros((1, len(shape)))
    return [indices, shape, d.tensor(d.pick([], [len(indices)])), d.tensor([])], {}


@example("FULLY_CONNECTED")
def fully_connected(d, name):
    shape, units = d.shape(2), d.int(1, 4)
    weights, bias = d.weights([units, shape[-1]], units)
    options = {"keep_num_dims": d.flag(), "activation": d.activation()}
    return [d.tensor(shape), weights, d.pick(bias, None)], options


@example("BATCH_MATMUL")
def batch_matmul(d, name):
    batch, (rows, depth, columns), adj_x, adj_y = d.shape(0, 3), d.shape(3, 3), d.flag(), d.flag()
    x = d.tensor(d.broadcastable(batch) + [rows, depth][:: -1 if adj_x else 1])
    y = d.tensor(d.broadcastable(batch) + [depth, columns][:: -1 if adj_y else 1])
    return [x, y], {"adj_x": adj_x, "adj_y": adj_y}


@example("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def window(d, name):
    channels, height, width, multiple = d.shape(4)
    x = d.tensor([d.int(1, 2), d.int(7, 9), d.int(7, 9), channels])
    options = {"padding": d.int(0, 1), "stride_h": d.int(1, 3), "stride_w": d.int(1, 3)}
    options["activation"] = d.activation()
    if "POOL" in name:
        return [x], {**options, "filter_height": height, "filter_width": width}
    options |= {"dilation_h_factor": d.int(1, 2), "dilation_w_factor": d.int(1, 2)}
    units = channels * multiple
    depth = d.pick(channels, 1) if d.dtype is DType.FLOAT32 else channels
    shape = [units, height, width, depth] if name == "CONV_2D" else [1, height, width, units]
    return [x, *d.weights(shape, units)], options


@example("TRANSPOSE_CONV")
def transpose_conv(d, name):
    n, h, w, c = d.shape(4)
    weights, bias = d.weights([2, 3, 3, c], 2)
    operands = [[n, 2 * h, 2 * w, 2], weights, d.tensor([n, h, w, c]), bias]
    return operands, {"stride_h": 2, "stride_w": 2}


@example("CONV_3D")
def conv_3d(d, name):
    *taps, channels = d.shape(4)
    options = {f"stride_{axis}": d.int(1, 2) for axis in "dhw"} | {"padding": d.int(0, 1)}
    options["dilation_d_factor"] = d.int(1, 2)
    return [d.tensor([2, 8, 5, 6, channels]), *d.weights([*taps, channels, 2], 2)], options


@example("CONV_3D_TRANSPOSE")
def conv_3d_transpose(d, name):
    *sizes, channels = d.shape(4)
    weights, bias = d.weights([3, 2, 3, 2, channels], 2)
    operands = [[1, *(2 * n for n in sizes), 2], weights, d.tensor([1, *sizes, channels]), bias]
    return operands, {f"stride_{axis}": 2 for axis in "dhw"}


@example("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(d, name):
    options = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    return [d.tensor(d.shape(4)), d.shape(2, 2)], options


@example("TOPK_V2")
def top_k(d, name):
    shape = d.shape()
    return [d.tensor(shape, DType.INT32), d.int(1, shape[-1])], {}
