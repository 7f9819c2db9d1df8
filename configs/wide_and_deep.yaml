# The sum of a linear model on one-hot inputs and a multilayer perceptron on embeddings.
data: {train: ../datasets/ratings/ratings.csv, target: rating}
model:
  layers:
    - Parallel:
        merge: Add
        branches:
          - columns: [genre, age]
            layers: [Dense: 1]
          - layers:
              - Parallel:
                  branches:
                    - {columns: [user], layers: [Embedding: 8]}
                    - {columns: [film], layers: [Embedding: 8]}
                    - {columns: [genre], layers: [Embedding: 2]}
                    - {columns: [age]}
              - Dense: {units: 64, activation: relu}
              - Dense: {units: 32, activation: relu}
              - Dense: 1
compile: {optimizer: {Adam: {learning_rate: 0.003}}}
fit: {epochs: 30, early_stopping: 3}
gates: {beats_baseline: true}
