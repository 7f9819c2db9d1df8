"""A classifier built with pandas, scikit-learn and a 64-32 Keras MLP.

A `text` column adds embedding layers, and an `image` column adds convolutional layers.
"""

import io
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import layers
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_IMAGE_SIZE = 64
SAVED_MODEL_PATH = "baseline_saved_model"


def fit(frame: pd.DataFrame, target: str, epochs: str, batch_size: str) -> tuple[Any, Any, Any]:
    """Trains, exports and prints the test accuracy. Returns (model, transformer, classes)."""
    labels, classes = pd.factorize(frame.pop(target), sort=True)
    x, x_test, y, y_test = train_test_split(frame, labels, test_size=0.2, random_state=0)
    transformer, input_layers = _fit_preprocessing(x)
    model = keras.Sequential([*input_layers, layers.Dense(64, "relu"), layers.Dense(32, "relu")])
    model.add(layers.Dense(len(classes), "softmax"))
    loss = "sparse_categorical_crossentropy"
    model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=25)
    validation: dict[str, Any] = {"validation_split": 0.2, "validation_batch_size": 512}
    model.fit(
        encode_inputs(transformer, x), y, int(batch_size), int(epochs), verbose=0, **validation
    )
    model.export(SAVED_MODEL_PATH, verbose=False)
    print(model.evaluate(encode_inputs(transformer, x_test), y_test, batch_size=4096, verbose=0)[1])
    return model, transformer, classes


def predict(fitted: tuple[Any, Any, Any], frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the class probabilities and the predicted class."""
    model, transformer, classes = fitted
    inputs, batch_size = encode_inputs(transformer, frame), 256 if "image" in frame else 65536
    batches = (inputs[start : start + batch_size] for start in range(0, len(frame), batch_size))
    probabilities = np.concatenate([model.predict_on_batch(batch) for batch in batches])
    predictions = pd.DataFrame(probabilities, frame.index, classes, copy=False)
    predictions["prediction"] = classes[probabilities.argmax(axis=1)]
    return predictions


def _fit_preprocessing(frame: pd.DataFrame) -> tuple[Any, list[Any]]:
    """Returns the fitted column transformer (None for text and images) and the input layers."""
    if "image" in frame:
        conv_layers = []
        for filters in (16, 32):
            conv_layers += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPool2D()]
        return None, [keras.Input((_IMAGE_SIZE, _IMAGE_SIZE, 3)), *conv_layers, layers.Flatten()]
    if "text" in frame:
        length = int(frame.text.str.count(" ").quantile(0.95)) + 1
        vectorizer = layers.TextVectorization(50_000, output_sequence_length=length)
        vectorizer.adapt(tf.constant(frame.text.tolist()))
        text_layers = [
            vectorizer,
            layers.Embedding(vectorizer.vocabulary_size(), 16),
            layers.GlobalAveragePooling1D(),
        ]
        return None, [keras.Input((), dtype="string"), *text_layers]
    transformer = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(
            handle_unknown="ignore", sparse_output=False, max_categories=100, dtype="float32"
        ),
    )
    return transformer.fit(frame), []


def encode_inputs(transformer: Any, frame: pd.DataFrame) -> Any:
    """Converts `frame` to the model's input."""
    if "image" in frame:
        return np.stack([load_image(image) for image in frame.image])
    if "text" in frame:
        return tf.constant(frame.text.tolist())
    return transformer.transform(frame).astype("float32")


def load_image(image: str | bytes) -> np.ndarray:
    """Decodes an image from a path or bytes to an array with values in [0, 1]."""
    source = io.BytesIO(image) if isinstance(image, bytes) else image
    return (
        keras.utils.img_to_array(
            keras.utils.load_img(source, target_size=(_IMAGE_SIZE, _IMAGE_SIZE))
        )
        / 255
    )
