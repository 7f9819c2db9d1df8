"""Prints the seconds of a tuned Keras `fit` on a cached `image_dataset_from_directory`.

Arguments: DIRECTORY IMAGE_SIZE LAYERS_JSON EPOCHS
"""

import json
import sys
import time

import keras

directory, image_size, layers_json, epochs = sys.argv[1:]
size = (int(image_size), int(image_size))
dataset = keras.utils.image_dataset_from_directory(directory, image_size=size, verbose=False)
dataset = dataset.cache().shuffle(len(dataset)).prefetch(2)
layers = [
    getattr(keras.layers, name)(**arguments)
    for layer in json.loads(layers_json)
    for name, arguments in layer.items()
]
model = keras.Sequential([keras.layers.Rescaling(1 / 255), *layers])
model.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=25)
start_time = time.perf_counter()
model.fit(dataset, epochs=int(epochs), verbose=0)
print(time.perf_counter() - start_time)
