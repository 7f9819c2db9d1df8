# Regression, with a prediction interval for each flat and three quantiles.
data: {train: ../datasets/flats/flats.csv, target: rent}
preprocessing: {let_in_a_week: drop}
decision: {quantiles: [0.1, 0.5, 0.9]}
