# One sigmoid neuron with fixed weights: the probability of wanting a hot drink.
data: {train: ../datasets/textbook/hot_drink.csv, target: chance, task: regression, test_split: 0}
preprocessing: {temperature: none, raining: none, chance: none}
model:
  layers:
    - Dense:
        units: 1
        activation: sigmoid
        weights: {kernel: {temperature: -0.2, raining: 1.5}, bias: 3}
fit: {epochs: 0}
