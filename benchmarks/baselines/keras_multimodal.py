"""A functional Keras binary classifier with a CNN branch for `image` and numeric inputs."""

import keras
import numpy as np
import pandas as pd
from keras import layers

from benchmarks.baselines.keras_script import load_image


def fit(frame: pd.DataFrame) -> keras.Model:
    """Trains with early stopping and restores the best weights."""
    inputs = _encode_inputs(frame)
    image, numeric = (keras.Input(values.shape[1:]) for values in inputs)
    feature_map = image
    for filters in (16, 32, 64):
        feature_map = layers.MaxPool2D()(layers.Conv2D(filters, 3, activation="relu")(feature_map))
    features = layers.concatenate([layers.GlobalAveragePooling2D()(feature_map), numeric])
    output = layers.Dense(1, "sigmoid")(layers.Dense(64, "relu")(features))
    model = keras.Model([image, numeric], output)
    model.compile("adam", "binary_crossentropy")
    early_stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    model.fit(inputs, frame.y == "class1", 32, 30, 0, [early_stopping], validation_split=0.2)
    return model


def predict(model: keras.Model, frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the probability of the positive class."""
    batches = (frame[start : start + 256] for start in range(0, len(frame), 256))
    probabilities = np.concatenate(
        [model.predict_on_batch(_encode_inputs(batch)) for batch in batches]
    )
    return pd.DataFrame(probabilities, frame.index, ["probability_class1"])


def _encode_inputs(frame: pd.DataFrame) -> list[np.ndarray]:
    numeric = frame.filter(regex=r"^n\d").to_numpy("float32")
    return [np.stack([load_image(image) for image in frame.image]), numeric]
