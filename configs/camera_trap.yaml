# Classifies synthetic camera-trap images, and marks low-confidence predictions for review.
data: {train: ../datasets/camera_trap/photos}
preprocessing:
  image: {type: image, size: 64, color: grey}
model:
  layers:
    - Flatten
    - Dense: {units: 256, activation: relu}
    - Dense: {units: 64, activation: relu}
    - Dense: {units: 4, activation: softmax}
compile: {optimizer: adam, loss: sparse_categorical_crossentropy, metrics: [accuracy]}
fit: {epochs: 8, batch_size: 16, validation_split: 0.15}
decision: {review_below: 0.8}
gates: {accuracy: {min: 0.8}}
