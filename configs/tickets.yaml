# Text classification with a numeric feature. The subject's type is inferred as text.
data: {train: ../datasets/tickets/tickets.csv, target: team}
gates: {accuracy: {min: 0.9}}
