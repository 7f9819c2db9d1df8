# A hyperparameter search space for `annctl tune`. `annctl train` uses each `value`, or the first choice.
data: {train: ../datasets/people/train.csv, test: ../datasets/people/test.csv, target: sector}
model:
  layers:
    - Dense:
        units: {value: 16, range: [4, 64], log: true}
        activation: {choice: [relu, tanh]}
    - Dense: {units: 1, activation: sigmoid}
compile:
  optimizer:
    Adam:
      learning_rate: {value: 0.001, range: [0.0003, 0.1], log: true}
fit: {epochs: 30, batch_size: 16}
