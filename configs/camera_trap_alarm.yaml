# Multimodal input: a synthetic image and a number, neither of which alone predicts the alarm.
data: {train: ../datasets/camera_trap/sightings.csv, target: alarm}
gates: {accuracy: {min: 0.85}}
