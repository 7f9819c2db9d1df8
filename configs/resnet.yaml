# A small ResNet with augmentation. The strided block gets a 1x1 convolution as its shortcut.
data: {train: ../datasets/camera_trap/photos}
preprocessing:
  image: {type: image, size: 32}
model:
  layers:
    - RandomFlip: horizontal
    - RandomTranslation: {height_factor: 0.1, width_factor: 0.1}
    - Conv2D: {filters: 16, kernel_size: 3, strides: 2, padding: same, activation: relu}
    - Residual:
        layers:
          - Conv2D: {filters: 16, kernel_size: 3, padding: same, use_bias: false}
          - BatchNormalization: {momentum: 0.9}
          - ReLU
          - Conv2D: {filters: 16, kernel_size: 3, padding: same, use_bias: false}
          - BatchNormalization: {momentum: 0.9}
    - ReLU
    - Residual:
        layers:
          - Conv2D: {filters: 32, kernel_size: 3, strides: 2, padding: same, use_bias: false}
          - BatchNormalization: {momentum: 0.9}
          - ReLU
          - Conv2D: {filters: 32, kernel_size: 3, padding: same, use_bias: false}
          - BatchNormalization: {momentum: 0.9}
    - ReLU
    - GlobalAveragePooling2D
    - Dense: {activation: softmax}
compile: {optimizer: {Adam: {learning_rate: 0.003}}}
fit: {epochs: 15, early_stopping: 5}
gates: {accuracy: {min: 0.8}}
