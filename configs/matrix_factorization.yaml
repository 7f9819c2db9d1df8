# A recommender: the dot product of user and film embeddings, plus a bias for each.
data: {train: ../datasets/ratings/ratings.csv, target: rating}
model:
  layers:
    - Parallel:
        merge: Add
        branches:
          - layers:
              - Parallel:
                  merge: {Dot: {axes: 1}}
                  branches:
                    - columns: [user]
                      layers: [Embedding: &factors {output_dim: 16, embeddings_regularizer: {L2: 2e-4}}]
                    - columns: [film]
                      layers: [Embedding: *factors]
          - columns: [user]
            layers: [Embedding: &bias {output_dim: 1, embeddings_regularizer: {L2: 5e-5}}]
          - columns: [film]
            layers: [Embedding: *bias]
compile:
  optimizer:
    Adam:
      learning_rate: {CosineDecay: {initial_learning_rate: 0.01, decay_steps: 5000}}
fit: {epochs: 20, batch_size: 256}
gates: {beats_baseline: true}
