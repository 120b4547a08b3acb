"""Seeded networks that can be built at any size, as a converter would write each.

The seed alone decides on layers, weights and spellings. Some numbers follow the size and others
that look like them are fixed, so the network at another size is an oracle for `--input-shape`.
"""

import random

import numpy as np

from circle_rewrite import GraphBuilder, Padding
from circle_rewrite.ops.shapes import expect


def sized_network(seed, batch, height, width):
    """Raises ShapeError where the size does not suit the network."""
    return _Network(seed, batch).model(height, width)


class _Network:
    def __init__(self, seed, batch):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.g, self.batch, self.maps = GraphBuilder(), batch, []

    def pick(self, *choices):
        return self.random.choice(choices)

    def model(self, height, width):
        x = self.conv(self.g.input([self.batch, height, width, 3]), 4)
        usual = [self.conv, self.halve, self.tokens, self.group_norm, self.shuffle, self.excite]
        usual += [self.pyramid, self.pixel_shuffle, self.focus, self.spread_mean, self.padded]
        doubtful = [self.crop, self.resize, self.upsample, self.tiled, self.windows, self.summed]
        doubtful += [self.strip_pool, self.table]
        for _ in range(self.random.randint(1, 4)):
            x = self.pick(*usual, *usual, *usual, *doubtful)(x)
            expect(min(x.shape) > 0, "the image is too small")
            self.maps.append(x)
        heads = [self.boxes, self.boxes, self.classes, self.classes, self.conv, self.conv]
        return self.g.model(self.pick(*heads, self.step, self.flat)(x))

    def weights(self, *shape):
        return self.numbers.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))

    def reshape(self, x, *sizes):
        """With every size stated, with one as -1, or with the batch taken from SHAPE."""
        g, sizes = self.g, list(sizes)
        spelling, free = self.pick("stated", "free", "free", "shape"), self.pick(*range(len(sizes)))
        if spelling == "free":
            sizes[free] = -1
        if spelling != "shape":
            return g.Reshape(x, sizes)
        first = g.Slice(g.Shape(x), [0], [1])
        return g.Reshape(x, g.Concatenation(first, np.array(sizes[1:], np.int32), axis=0))

    def cut(self, x, axis, start, stop, step=1):
        """With plain positions, or with an open end."""
        begin, end, strides = [0] * x.rank, list(x.shape), [1] * x.rank
        expect(0 <= start < stop <= end[axis], "the image is too small")
        begin[axis], end[axis], strides[axis] = start, stop, step
        spelling = self.pick("slice", "strided", "masked")
        if spelling == "slice" and step == 1:
            return self.g.Slice(x, begin, [e - b for b, e in zip(begin, end, strict=True)])
        mask = (2**x.rank - 1) ^ (1 << axis) if spelling == "masked" else 0
        return self.g.StridedSlice(x, begin, end, strides, begin_mask=mask, end_mask=mask)

    def conv(self, x, channels=4, stride=1):
        window = self.pick(1, 3, 3)
        weights = self.weights(channels, window, window, x.shape[3])
        y = self.g.Conv2D(x, weights, self.weights(channels), stride_h=stride, stride_w=stride)
        return self.g.Tanh(y)

    def pool(self, x, height, width, strides, padding=Padding.VALID):
        pool = self.pick(self.g.MaxPool2D, self.g.AveragePool2D, self.g.AveragePool2D)
        options = {"stride_h": strides[0], "stride_w": strides[1], "padding": padding}
        return pool(x, filter_height=height, filter_width=width, **options)

    def halve(self, x):
        if self.pick(True, False):
            return self.conv(x, stride=2)
        window = self.pick(2, 3)
        return self.pool(x, window, window, (2, 2), self.pick(*Padding))

    def global_pool(self, x):
        _, height, width, _ = x.shape
        if self.pick(True, False, False):
            return self.g.Mean(x, [1, 2], keep_dims=True)
        return self.pool(x, height, width, self.pick((1, 1), (2, 2), (height, width)))

    def padded(self, x):
        margin = self.pick(1, 2)
        y = self.conv(self.g.Pad(x, [[0, 0], [margin, margin], [0, 0], [0, 0]]))
        return self.cut(y, 1, margin, y.shape[1] - margin)

    def tokens(self, x):
        g, is_turned = self.g, self.pick(False, False, True)
        x = g.Transpose(x, [0, 2, 1, 3]) if is_turned else x
        batch, height, width, depth = x.shape
        y = self.reshape(x, batch, height * width, depth)
        y = g.FullyConnected(y, self.weights(depth, depth), keep_num_dims=self.pick(True, False))
        y = g.Reshape(y, [batch, height * width, depth])
        if self.pick(True, False):
            y = g.BatchMatmul(g.Softmax(g.BatchMatmul(y, y, adj_y=True)), y)
        y = self.reshape(y, batch, height, width, depth)
        return g.Transpose(y, [0, 2, 1, 3]) if is_turned else y

    def group_norm(self, x):
        g, (batch, height, width, depth) = self.g, x.shape
        y = self.reshape(g.Transpose(x, [0, 3, 1, 2]), batch, 2, depth // 2 * height * width)
        y = g.Sub(y, g.Mean(y, [2], keep_dims=True))
        return g.Transpose(self.reshape(y, batch, depth, height, width), [0, 2, 3, 1])

    def shuffle(self, x):
        batch, height, width, depth = x.shape
        y = self.g.Concatenation(self.cut(x, 3, 2, depth), self.cut(x, 3, 0, 2), axis=3)
        y = self.g.Transpose(self.reshape(y, batch, height, width, 2, depth // 2), [0, 1, 2, 4, 3])
        return self.reshape(y, *x.shape)

    def excite(self, x):
        return self.g.Mul(x, self.conv(self.global_pool(x), x.shape[3]))

    def spread_mean(self, x):
        g, mean = self.g, self.g.Mean(x, [1, 2], keep_dims=True)
        spread = self.pick(
            lambda: g.BroadcastTo(mean, x.shape),
            lambda: g.Tile(mean, [1, *x.shape[1:3], 1]),
            lambda: g.ResizeBilinear(mean, x.shape[1:3]),
        )()
        return self.conv(g.Concatenation(x, spread, axis=3))

    def transpose_conv(self, x, height, width):
        shape = [self.batch, height, width, 4]
        weights = self.weights(4, 3, 3, x.shape[3])
        return self.g.TransposeConv(shape, weights, x, stride_h=2, stride_w=2)

    def pyramid(self, x):
        g, coarse, size = self.g, self.conv(x, stride=2), x.shape[1:3]
        up = self.pick(
            lambda: g.ResizeBilinear(coarse, size),
            lambda: g.ResizeNearestNeighbor(coarse, size),
            lambda: self.transpose_conv(coarse, *size),
        )()
        return g.Add(self.conv(up), self.conv(x))

    def pixel_shuffle(self, x):
        batch, height, width, _ = x.shape
        y = self.reshape(self.conv(x, 16), batch, height, width, 2, 8)
        return self.reshape(self.g.Transpose(y, [0, 1, 3, 2, 4]), batch, 2 * height, 2 * width, 4)

    def focus(self, x):
        axis = self.pick(1, 2)
        phases = [self.cut(x, axis, start, x.shape[axis], 2) for start in (0, 1)]
        return self.conv(self.g.Concatenation(*phases, axis=3))

    def crop(self, x):
        axis = self.pick(1, 2)
        n = x.shape[axis]
        spans = [(1, n - 1), (2, n), (0, n - 2), (0, n // 2), (n - 3, n), (n // 2 - 2, n // 2 + 2)]
        return self.cut(x, axis, *self.pick(*spans, (0, 5), (1, 9)))

    def resize(self, x):
        _, height, width, _ = x.shape
        sizes = [
            (2 * height, 2 * width),
            (height // 2, width // 2),
            (7, 9),
            self.g.inputs[0].shape[1:3],
        ]
        return self.g.ResizeBilinear(x, self.pick(*sizes))

    def upsample(self, x):
        return self.transpose_conv(x, 2 * x.shape[1], 2 * x.shape[2])

    def tiled(self, x):
        middle = x.shape[1] // 2
        parts = self.cut(x, 1, 0, middle), self.cut(x, 1, middle, x.shape[1])
        return self.g.Concatenation(*map(self.g.Tanh, parts), axis=1)

    def windows(self, x):
        """Windows of two rows, or two windows."""
        batch, height, width, depth = x.shape
        split = self.pick((height // 2, 2), (2, height // 2))
        y = self.g.Reshape(x, [batch, *split, width * depth])
        return self.g.Reshape(self.g.Sub(y, self.g.Mean(y, [2], keep_dims=True)), x.shape)

    def summed(self, x):
        g, count = self.g, x.shape[1] * x.shape[2]
        total = g.Sum(x, [1, 2], keep_dims=True)
        return g.Sub(x, self.pick(lambda: g.Div(total, count), lambda: g.Mul(total, 1 / count))())

    def strip_pool(self, x):
        strip = self.pool(x, x.shape[1], 1, (1, 1))
        return self.pick(lambda: self.g.Add(x, strip), lambda: strip)()

    def table(self, x):
        batch, height, width, depth = x.shape
        rows = np.repeat(np.arange(height, dtype=np.float32), width)[:, None]
        y = self.g.Add(self.g.Reshape(x, [batch, height * width, depth]), rows / 10)
        return self.g.Reshape(y, x.shape)

    def boxes(self, x):
        maps = [self.conv(each, 12) for each in (self.pick(*self.maps), self.conv(x, stride=2))]
        rows = (self.reshape(m, self.batch, m.shape[1] * m.shape[2] * 3, 4) for m in maps)
        return self.g.Softmax(self.g.Concatenation(*rows, axis=1))

    def classes(self, x):
        y = self.reshape(self.global_pool(x), self.batch, x.shape[3])
        return self.g.Softmax(self.g.FullyConnected(y, self.weights(5, x.shape[3])))

    def step(self, x):
        index = self.pick(0, x.shape[1] - 1, x.shape[1] // 2)
        if self.pick(True, False):
            return self.g.Gather(x, index, axis=1)
        return self.cut(x, 1, index, index + 1)

    def flat(self, x):
        return self.g.Softmax(self.reshape(x, self.batch, int(np.prod(x.shape[1:]))))
