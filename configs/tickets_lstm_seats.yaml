# The layers up to the LSTM encode the subject. The seats are concatenated with its output.
data: {train: ../datasets/tickets/tickets.csv, target: team}
model:
  layers:
    - Embedding: {output_dim: 16}
    - LSTM: {units: 16}
    - Dense: {units: 16, activation: relu}
    - Dense: {units: 4, activation: softmax}
compile: {optimizer: {Adam: {learning_rate: 0.01}}}
fit: {epochs: 25}
gates: {accuracy: {min: 0.93}}
