# An LSTM on the subject alone. Without the seats it cannot distinguish billing from sales.
data: {train: ../datasets/tickets/tickets.csv, target: team}
preprocessing: {subject: text, seats: drop}
model:
  layers:
    - Embedding: {output_dim: 16}
    - Bidirectional: {layer: {LSTM: {units: 16, dropout: 0.1}}}
    - Dense: {units: 4, activation: softmax}
compile: {optimizer: {Adam: {learning_rate: 0.01}}}
fit: {epochs: 10}
gates: {beats_baseline: true}
