# A sequence model: tomorrow's sales from a window of 14 days, for each of three shops.
data: {train: ../datasets/shop/sales.csv, target: sold, time: day, group: shop, window: 14}
gates: {beats_baseline: true}
