# A twelve-month forecast for each bike shop, with planned promotions as a future covariate.
data:
  train: ../datasets/bikes/sales.csv
  target: sold
  time: month
  group: shop
  horizon: 12
  known: [promotion]
gates: {beats_baseline: true}
