# The same six rows through two hidden layers: 57 parameters where 2 would do.
data: {train: ../datasets/textbook/exam_scores.csv, target: score, test_split: 0}
preprocessing: {hours: standard, score: standard}
model:
  layers:
    - Dense: {units: 8, activation: relu}
    - Dense: {units: 4, activation: relu}
    - Dense: {units: 1}
compile:
  optimizer: {Adam: {learning_rate: 0.01}}
  loss: mse
fit: {epochs: 300, batch_size: 6, validation_split: 0}
