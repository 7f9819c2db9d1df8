# Two layers of one neuron each, with fixed weights: a forward pass to follow by hand.
data: {train: ../datasets/textbook/ticket_triage.csv, target: urgency, task: regression, test_split: 0}
preprocessing: {failed_sign_ins: none, account_age_days: none, urgency: none}
model:
  layers:
    - Dense:
        name: hidden
        units: 1
        activation: relu
        weights: {kernel: {failed_sign_ins: 0.8, account_age_days: -0.4}, bias: -1}
    - Dense: {name: output, units: 1, use_bias: false, weights: {kernel: 1.2}}
fit: {epochs: 0}
