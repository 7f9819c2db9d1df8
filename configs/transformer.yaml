# A transformer text classifier with two encoder blocks. Padding is masked throughout.
data: {train: ../datasets/tickets/tickets.csv, target: team}
preprocessing: {subject: text, seats: drop}
model:
  layers:
    - Embedding: {output_dim: 32, mask_zero: true}
    - PositionEmbedding
    - Repeat:
        count: 2
        layers:
          - Residual:
              layers:
                - MultiHeadAttention: {num_heads: 2, key_dim: 16}
                - Dropout: 0.1
          - LayerNormalization
          - Residual:
              layers:
                - Dense: {units: 64, activation: relu}
                - Dense: 32
          - LayerNormalization
    - GlobalAveragePooling1D
    - Dense: {activation: softmax}
fit: {epochs: 8}
gates: {beats_baseline: true}
