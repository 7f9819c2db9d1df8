# Anomaly detection: an autoencoder flags pump readings with a high reconstruction error.
data: {train: ../datasets/pumps/readings.csv, task: anomaly}
decision: {false_alarms: 0.01}
gates: {flagged_share: {max: 0.05}}
