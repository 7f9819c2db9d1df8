# The rent that nine in ten such flats stay below. Train it with --plugin configs/plugins/my_code.py.
data: {train: ../../datasets/flats/flats.csv, target: rent}
preprocessing: {let_in_a_week: drop}
model:
  layers:
    - FeatureGate: {limit: 3}
    - Dense: {units: 32, activation: relu}
    - Dense: 1
compile:
  optimizer: {Adam: {learning_rate: 0.01}}
  loss: {pinball: {quantile: 0.9}}
fit: {epochs: 40, early_stopping: 10}
