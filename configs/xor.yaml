# A hidden layer makes the decision boundary nonlinear, and classifies all four rows correctly.
data: {train: ../datasets/textbook/xor.csv, target: y, test_split: 0}
preprocessing: {x1: none, x2: none}
model:
  layers:
    - Dense: {units: 4, activation: tanh}
    - Dense: {units: 1, activation: sigmoid}
compile:
  optimizer: {Adam: {learning_rate: 0.05}}
  loss: binary_crossentropy
fit: {epochs: 300, batch_size: 4, validation_split: 0}
gates: {accuracy: {min: 1}}
