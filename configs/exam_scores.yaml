# Linear regression with one neuron: score = 5 x hours + 45.
data: {train: ../datasets/textbook/exam_scores.csv, target: score, test_split: 0}
preprocessing: {hours: none, score: none}  # raw units, so that the weight and bias can be read
model:
  layers:
    - Dense: {units: 1}
compile:
  optimizer: {SGD: {learning_rate: 0.05}}
  loss: mse
fit: {epochs: 600, batch_size: 6, validation_split: 0}
