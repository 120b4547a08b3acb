"""Stands in for training: writes a small float classifier of stripes, and labelled images."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import circle_rewrite as cr

SIZE, CLASSES = 32, 4
random = np.random.default_rng(0)


def stripes(count):
    """Noisy grey images. The label is the direction of their stripes."""
    labels = random.integers(CLASSES, size=count)
    angle, phase = (labels + random.normal(0, 0.2, count)) * np.pi / CLASSES, random.random(count)
    rows, columns = np.mgrid[:SIZE, :SIZE][..., None]
    waves = np.sin(0.9 * (rows * np.cos(angle) + columns * np.sin(angle)) + 7 * phase)
    pixels = 128 + 60 * waves + random.normal(0, 25, waves.shape)
    return pixels.clip(0, 255).astype(np.uint8).transpose(2, 0, 1)[..., None], labels


def network(filters, head=None):
    g = cr.GraphBuilder()
    x = g.input([1, SIZE, SIZE, 1], name="image")
    for stride, weights in enumerate(filters, 1):
        x = g.Relu(g.Conv2D(x, weights, stride_h=stride, stride_w=stride))
    x = g.Mean(x, [1, 2])
    return g.model(x if head is None else g.Softmax(g.FullyConnected(x, head[:-1].T, head[-1])))


def features(path, images):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        yield [*interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0], 1]


# Random filters, and a last layer that least squares fit to them.
filters = [random.normal(0, 0.3, shape) for shape in ((12, 3, 3, 1), (16, 3, 3, 12))]
filters = [each - each.mean((1, 2), keepdims=True) for each in filters]
cr.save(network(filters), "stripes.tflite")
images, labels = stripes(600)
seen = np.array(list(features("stripes.tflite", images / np.float32(255))))
ridge = seen.T @ seen + 0.1 * np.eye(seen.shape[1])
head = np.linalg.solve(ridge, seen.T @ (8 * np.eye(CLASSES)[labels]))
cr.save(network(filters, head), "stripes.tflite")

images, labels = stripes(900)
np.savez("stripes.npz", images=images, labels=labels)
images, labels = stripes(100)
np.column_stack([labels.astype(np.uint8), images.reshape(100, -1)]).tofile("camera.bin")
