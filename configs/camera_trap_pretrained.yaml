# Image classification with a pretrained encoder. Needs the 'pretrained' extra; downloads 88 MB once.
data: {train: ../datasets/camera_trap/photos}
preprocessing:
  image: {type: image, encoder: auto}
gates: {accuracy: {min: 0.9}}
