# A multilayer perceptron with three pre-normalization residual blocks.
data: {train: ../datasets/customers/customers.csv, target: churn}
model:
  layers:
    - Dense: 32
    - Repeat:
        count: 3
        layers:
          - Residual:
              layers:
                - LayerNormalization
                - Dense: {units: 64, activation: relu}
                - Dropout: 0.1
                - Dense: 32
    - Dense: {activation: sigmoid}
fit: {epochs: 10, early_stopping: 3}
gates: {beats_baseline: true}
