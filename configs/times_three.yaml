# Gradient descent on one weight, from 0 to 3.
data: {train: ../datasets/textbook/times_three.csv, target: y, test_split: 0}
preprocessing: {x: none, y: none}
model:
  layers:
    - Dense: {units: 1, use_bias: false, kernel_initializer: zeros}
compile:
  optimizer: {SGD: {learning_rate: 0.02}}
  loss: mse
fit: {epochs: 50, batch_size: 4, validation_split: 0}
