# Multi-label classification: a film has any number of genres, written as Action|Comedy.
data: {train: ../datasets/films/films.csv, target: genres, task: multilabel}
gates: {f1: {min: 0.85}}
