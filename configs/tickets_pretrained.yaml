# Text classification with a pretrained encoder. Needs the 'pretrained' extra; downloads 134 MB once.
data: {train: ../datasets/tickets/tickets.csv, target: team}
preprocessing:
  subject: {type: text, encoder: auto}
gates: {accuracy: {min: 0.9}}
