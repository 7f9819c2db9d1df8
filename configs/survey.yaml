# Sample weights: each response represents a number of households, in training and in every metric.
data: {train: ../datasets/survey/survey.csv, target: travels_by, weight: households}
gates: {beats_baseline: true}
