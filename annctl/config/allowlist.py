"""Allowlist of the layers and callbacks that a config may name.

None of them executes code, loads files, posts to a URL or deletes a directory. A test compares the
tables with `keras.layers`, which takes seconds to import.
"""

# By the first constructor argument, which a scalar sets. `#` stands for 1, 2 and 3.
_KERAS_NAMES_BY_FIRST_ARGUMENT = {
    "": "Add Average Identity Maximum Minimum Multiply Subtract",
    "activation": "Activation",
    "addition_factor": "Solarization",
    "alpha": "ELU",
    "alpha_initializer": "PReLU",
    "axes": "Dot",
    "axis": """BatchNormalization Concatenate LayerNormalization Normalization RMSNormalization
        Softmax UnitNormalization""",
    "bin_boundaries": "Discretization",
    "cell": "RNN",
    "cells": "StackedRNNCells",
    "cropping": "Cropping#D",
    "data_format": """Flatten GlobalAveragePooling#D GlobalAvgPool#D GlobalMaxPool#D
        GlobalMaxPooling#D""",
    "dims": "Permute",
    "equation": "EinsumDense",
    "factor": """RandomBrightness RandomColorDegeneration RandomContrast RandomElasticTransform
        RandomErasing RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective
        RandomPosterization RandomRotation RandomSaturation RandomSharpness""",
    "fft_length": "MelSpectrogram",
    "filters": """Conv#D Conv#DTranspose ConvLSTM#D Convolution#D Convolution#DTranspose
        SeparableConv1D SeparableConv2D SeparableConvolution1D SeparableConvolution2D""",
    "groups": "GroupNormalization",
    "head_dim": "GroupQueryAttention GroupedQueryAttention",
    "height": "CenterCrop RandomCrop Resizing",
    "height_factor": "RandomTranslation RandomZoom",
    "kernel_size": "DepthwiseConv1D DepthwiseConv2D",
    "l1": "ActivityRegularization",
    "layer": "Bidirectional SpectralNormalization TimeDistributed",
    "layers": "Pipeline",
    "mask_value": "Masking",
    "max_value": "ReLU",
    "mode": "RandomFlip STFTSpectrogram",
    "n": "RepeatVector",
    "negative_slope": "LeakyReLU",
    "num_heads": "MultiHeadAttention",
    "num_tokens": "CategoryEncoding",
    "output_dim": "Embedding ReversibleEmbedding",  # The data determines `input_dim`.
    "output_size": "AdaptiveAveragePooling#D AdaptiveMaxPooling#D",
    "padding": "ZeroPadding#D",
    "pool_size": "AveragePooling#D AvgPool#D MaxPool#D MaxPooling#D",
    "rate": "AlphaDropout Dropout GaussianDropout SpatialDropout#D",
    "scale": "Rescaling",
    "shape": "Input InputLayer",
    "size": "UpSampling#D",
    "stddev": "GaussianNoise",
    "target_shape": "Reshape",
    "units": "Dense GRU GRUCell LSTM LSTMCell SimpleRNN SimpleRNNCell TernaryDense",
    "use_scale": "AdditiveAttention Attention",
    "value_range": """AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization Equalization
        RandAugment RandomColorJitter""",
    "x_factor": "RandomShear",
}
_KERAS_FIRST_ARGUMENTS = {
    name.replace("#", rank): argument
    for argument, names in _KERAS_NAMES_BY_FIRST_ARGUMENT.items()
    for name in names.split()
    for rank in "123"
}
_CUSTOM_FIRST_ARGUMENTS = {
    "EnsembleAverage": "geometric",
    "Forecast": "layer",
    "Forecaster": "units",
    "PackedDense": "units",
    "Parallel": "branches",
    "PositionEmbedding": "sequence_length",
    "Pretrained": "source",
    "Repeat": "count",
    "Residual": "layers",
    "SwiGLU": "units",
    "TableEmbedding": "units",
}
FIRST_ARGUMENTS = _KERAS_FIRST_ARGUMENTS | _CUSTOM_FIRST_ARGUMENTS
KERAS_LAYERS = frozenset(_KERAS_FIRST_ARGUMENTS)
CUSTOM_LAYERS = frozenset(_CUSTOM_FIRST_ARGUMENTS)
LAYERS = KERAS_LAYERS | CUSTOM_LAYERS
ELEMENTWISE_MERGING_LAYERS = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")
MERGING_LAYERS = ("Concatenate", "Dot", *ELEMENTWISE_MERGING_LAYERS)
RECURRENT_CELLS = ("GRUCell", "LSTMCell", "SimpleRNNCell", "StackedRNNCells")
ATTENTION_LAYERS = (
    "AdditiveAttention",
    "Attention",
    "GroupQueryAttention",
    "GroupedQueryAttention",
    "MultiHeadAttention",
)
CALLBACKS = frozenset(
    {
        "CSVLogger",
        "EarlyStopping",
        "ReduceLROnPlateau",
        "SwapEMAWeights",
        "TensorBoard",
        "TerminateOnNaN",
    }
)
ALLOWED_BY_KIND = {"layer": LAYERS, "callback": CALLBACKS}
# Arguments through which a wrapper layer takes another layer, or a list of cells.
WRAPPED_LAYER_ARGUMENTS = ("layer", "backward_layer", "cell", "cells")
_CODE_EXECUTING = ("Lambda", "LambdaCallback", "JaxLayer", "FlaxLayer", "TorchModuleWrapper")
_FILE_LOADING = ("TFSMLayer", "TextVectorization", "StringLookup", "IntegerLookup")
_CHECKPOINTS = ("ModelCheckpoint", "OrbaxCheckpoint")
FORBIDDEN_REASONS = {
    **dict.fromkeys(_CODE_EXECUTING, "it runs code"),
    **dict.fromkeys(_FILE_LOADING, "it loads files"),
    **dict.fromkeys(_CHECKPOINTS, "annctl keeps the checkpoints; see 'train --resume'"),
    "LearningRateScheduler": "it runs code; give the optimizer a schedule as its learning_rate",
    "RemoteMonitor": "it posts to a URL",
    "BackupAndRestore": "it deletes a directory; see 'train --resume'",
}
# Members of `keras.layers` that are safe, but cannot work in a network's layer list.
UNSUPPORTED_REASONS = {
    **dict.fromkeys(("Layer", "Wrapper"), "it is a base class, which computes nothing"),
    **dict.fromkeys(
        ("CutMix", "MixUp", "Mosaic"),
        "it mixes the labels of several rows, and a layer does not receive the labels",
    ),
    **dict.fromkeys(
        ("HashedCrossing", "Hashing"),
        "it takes strings or integers, and a network's inputs are floats",
    ),
    "InputSpec": "it describes a layer's input, and is not a layer",
    "MaxNumBoundingBoxes": "it takes bounding boxes, which no column type provides",
}
