# Poisson regression: a count proportional to the time insured. The exposure selects the loss.
data: {train: ../datasets/policies/policies.csv, target: claims, exposure: years}
gates: {beats_baseline: true}
