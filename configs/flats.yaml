# Two targets in one network: a regression target, and a binary one missing for flats still listed.
data: {train: ../datasets/flats/flats.csv, target: [rent, let_in_a_week]}
gates:
  beats_baseline: true
  rmse: {target: rent, max: 60}
