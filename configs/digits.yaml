# A small convolutional network on scikit-learn's 8x8 digits, stored as 64 columns.
data: {train: ../datasets/digits/digits.csv, target: digit}
preprocessing:
  pixel_*: {type: minmax, min: 0, max: 16}
model:
  layers:
    - Reshape: {target_shape: [8, 8, 1]}
    - Conv2D: {filters: 32, kernel_size: 3, padding: same, activation: relu}
    - Conv2D: {filters: 64, kernel_size: 3, padding: same, activation: relu}
    - MaxPooling2D
    - Flatten
    - Dropout: {rate: 0.5}
    - Dense: {units: 10, activation: softmax}
compile:
  optimizer:
    Adam:
      learning_rate: {CosineDecay: {initial_learning_rate: 0.01, decay_steps: 900}}
  metrics: [accuracy]
fit: {epochs: 20, batch_size: 32, validation_split: 0}
gates: {accuracy: {min: 0.98}}
