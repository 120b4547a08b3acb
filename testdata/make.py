"""Make the small models of this folder with Keras and TensorFlow's converter.

Their weights are seeded random numbers. Run `python testdata/make.py [FOLDER]`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def gated_network() -> keras.Model:
    """A small network as an ONNX export leaves it: NCHW between the convolutions."""

    def convolve(x: keras.KerasTensor, channels: int) -> keras.KerasTensor:
        x = ops.transpose(ops.pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), [0, 2, 3, 1])
        x = layers.Conv2D(channels, 3, bias_initializer="random_normal")(x)
        return ops.transpose(x, [0, 3, 1, 2])

    def prelu(x: keras.KerasTensor) -> keras.KerasTensor:
        slope = np.random.default_rng(0).uniform(0.05, 0.2, (8, 1, 1)).astype(np.float32)
        return ops.relu(x) + (x - ops.abs(x)) * slope

    image = keras.Input((16, 16, 3), batch_size=1, name="image")
    x = prelu(convolve(ops.transpose(image, [0, 3, 1, 2]), 8))
    for _ in range(2):
        y = convolve(x, 8)
        x = prelu(x + y * ops.sigmoid(y))
    return keras.Model(image, layers.Dense(4, activation="softmax")(ops.mean(x, [2, 3])))


def prelu_network() -> keras.Model:
    x = keras.Input((8, 8, 3))
    y = layers.Conv2D(4, 3)(x)
    y = layers.PReLU(alpha_initializer="random_normal")(y)
    y = layers.LayerNormalization()(layers.Permute((2, 1, 3))(y))
    return keras.Model(x, layers.Dense(5)(layers.Flatten()(y - 0.25)))


def convert(model: keras.Model, weights: str) -> bytes:
    def samples() -> Iterator[list[np.ndarray]]:
        shape = [size or 1 for size in model.input_shape]
        yield from ([x] for x in np.random.default_rng(0).standard_normal((16, *shape), np.float32))

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if weights != "f32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if weights == "f16":
        converter.target_spec.supported_types = [tf.float16]
    if weights == "int8":
        converter.representative_dataset = samples
        converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    networks = {
        "gated": (gated_network(), ["f32", "f16", "int8"]),
        "prelu": (prelu_network(), ["f32"]),
    }
    for name, (model, variants) in networks.items():
        for weights in variants:
            (folder / f"{name}_{weights}.tflite").write_bytes(convert(model, weights))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
