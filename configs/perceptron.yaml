# A perceptron with fixed weights: it outputs 1 when the weighted sum reaches zero.
data: {train: ../datasets/textbook/perceptron.csv, target: fires, test_split: 0}
preprocessing: {x1: none, x2: none, x3: none}
model:
  layers:
    - Dense: {units: 1, activation: step, weights: {kernel: [0.5, -0.2, 0.7], bias: -0.4}}
fit: {epochs: 0}
