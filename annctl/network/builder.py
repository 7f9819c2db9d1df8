"""Builds a `keras.Sequential` from a training plan: column encoders, if any, then the body."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from annctl.config.document import KeyPath
from annctl.config.keras_names import is_builtin_name
from annctl.config.layers import (
    BLOCK_CONFIGS,
    INPUT_LAYERS,
    LayerSpec,
    iterate_layers,
)
from annctl.config.schema import Config
from annctl.errors import UserError
from annctl.features.capabilities import EncodableFeature
from annctl.features.preprocessor import Preprocessor
from annctl.network.backend import keras
from annctl.network.column_spans import ColumnSpans
from annctl.network.components import KERAS_ERRORS, make_component, translate_keras_error
from annctl.network.custom_validation import validate_custom_layers
from annctl.network.id_layers import takes_ids
from annctl.network.initial_weights import assign_initial_weights
from annctl.network.internals import flatten_layers
from annctl.network.layers import (
    Branch,
    ColumnEncoders,
    ColumnSelector,
    Parallel,
    Pipeline,
    Repeat,
    Residual,
)
from annctl.network.layers.blocks import make_projection
from annctl.network.layout import BranchLayout
from annctl.network.memory import WeightBudget, require_memory
from annctl.network.plan import TrainingPlan

Shape = tuple[Any, ...]
_AXES_BY_RANK = {
    3: "(steps, features)",
    4: "(height, width, channels)",
    5: "(depth, height, width, channels)",
}
_SHAPE_ARGUMENTS = ("input_shape", "shape")
# Half precision would change the ids or bin indices that these layers compute with.
_FLOAT32_LAYERS = ("TableEmbedding", "CategoryEncoding", "Discretization")
_BYTES_PER_OUTPUT = 3 * 4  # A float32 activation, its gradient and workspace.


def build_network(
    plan: TrainingPlan,
    inputs: Preprocessor,
    precision: str | None = None,
    backbones: dict[str, Any] | None = None,
) -> keras.Sequential:
    """Returns the plan's network with its initial weights.

    Args:
        plan: The resolved config and layers.
        inputs: The fitted preprocessor, which determines the input shape.
        precision: "bfloat16" or "float16" for mixed precision in the hidden layers.
        backbones: By source, the `stored` argument that lets a `Pretrained` layer skip reading it.
    """
    config, layout = plan.config, plan.layout
    builder = _NetworkBuilder(config, inputs, precision, layout.branches, backbones or {})
    layers, shape = [], (None, *inputs.network_shape)
    input_names = [slot.name for _, slot in inputs.input_specs]
    if layout.encoders:
        encoders, builder.column_spans = builder.build_encoders(
            layout.encoders, builder.column_spans, _has_units(layout.body)
        )
        layers, shape, input_names = [encoders], encoders.compute_output_shape(shape), []
    body, shape = builder.build_layers(layout.body, shape, input_names, is_hidden=False)
    units = plan.targets.units
    if shape[1:] != (units,):
        problem = f"the network ends in shape {shape[1:]}, but the target needs ({units},)."
        hint = (
            f"End with Dense: {{units: {units}}}, "
            "after a Flatten or pooling layer if there are several axes."
        )
        raise config.make_error(layout.body[-1].key, problem, hint)
    try:
        network = keras.Sequential(
            [keras.Input(inputs.network_shape), *layers, *body], name="network"
        )
    except ValueError as error:
        raise translate_keras_error(config, ("model", "layers"), "network", error) from error
    validate_custom_layers(network, plan)
    return network


class _NetworkBuilder:
    """Builds layers on known input shapes, so that an error can name a nested layer's key.

    In each method, `is_hidden` says whether a layer with `units` follows the layers to build.
    Output layers, which none follows, stay in float32.
    """

    def __init__(
        self,
        config: Config,
        inputs: Preprocessor,
        precision: str | None,
        branch_layouts: dict[KeyPath, BranchLayout],
        backbones: dict[str, Any],
    ) -> None:
        self.config = config
        self.inputs = inputs
        self.precision = precision
        self.branch_layouts = branch_layouts
        self.backbones = backbones
        self.column_spans = ColumnSpans.from_preprocessor(inputs)  # In the body's input.
        self.layer_counts: Counter[str] = Counter()  # By layer class.
        self.budget = WeightBudget()

    def build_encoders(
        self, specs_by_column: dict[str, list[LayerSpec]], spans: ColumnSpans, is_hidden: bool
    ) -> tuple[ColumnEncoders, ColumnSpans]:
        """Returns the encoders for an input with `spans`, and the spans of their output."""
        encoders, starts, widths = [], [], {}
        for column, specs in specs_by_column.items():
            feature = self.inputs.features_by_column[column]
            assert isinstance(feature, EncodableFeature)
            layers, shape = self.build_layers(specs, (None, *feature.shape), [], is_hidden)
            if len(shape) != 2:
                problem = f"'{column}' leaves its layers in shape {shape[1:]}, not as a vector."
                raise self.config.make_error(specs[-1].key, problem, "Add a Flatten layer.")
            encoder = [keras.Input(feature.shape), *layers]
            encoders.append(keras.Sequential(encoder, name=self._make_name("encoder")))
            # Bag-of-words ids may precede the encoder's input.
            starts.append(spans.indices_by_column[column][-math.prod(feature.shape)])
            widths[column] = shape[1]
        name = self._make_name("encoders").removesuffix("_1")
        return ColumnEncoders(encoders, starts, name=name), spans.replace_encoded(widths)

    def build_layers(
        self, specs: list[LayerSpec], shape: Shape, input_names: list[str], is_hidden: bool
    ) -> tuple[list[Any], Shape]:
        """Builds consecutive layers on an input of `shape`. Returns them and the output shape.

        `input_names` are the names of the input's values, if it consists of columns.
        """
        built: list[Any] = []
        for index, spec in enumerate(specs):
            arguments, later_specs = self._remove_shape_arguments(spec, shape), specs[index + 1 :]
            if spec.name in INPUT_LAYERS:
                continue
            names, is_followed = [] if built else input_names, is_hidden or _has_units(later_specs)
            if spec.name in BLOCK_CONFIGS:
                layer, shape = self._build_block(spec, shape, names, is_followed)
            else:
                weights = arguments.pop("weights", None)
                is_mixed = is_followed and not self._would_round_ids(spec, later_specs)
                with self._set_sublayer_dtype(spec, is_mixed):
                    layer = self._make_layer(spec, arguments, is_mixed)
                layer = self._wrap_faulty_layer(layer)
                with (
                    self._translate_errors(spec, f"an input of shape {shape[1:]}"),
                    self._set_sublayer_dtype(spec, is_mixed),
                ):
                    shape = self._build_layer(layer, shape)
                    assign_initial_weights(layer, weights, names)
            if not layer.trainable:
                # Freeze after building: a weight created as non-trainable never gets a gradient.
                for sublayer in flatten_layers(layer):
                    sublayer.trainable = False
            built.append(layer)
        return built, shape

    def _build_block(
        self, spec: LayerSpec, shape: Shape, input_names: list[str], is_hidden: bool
    ) -> tuple[Any, Shape]:
        options = {
            "name": spec.arguments.get("name") or self._make_name(spec.name),
            "trainable": spec.arguments.get("trainable", True),
        }
        if spec.name == "Parallel":
            return self._build_parallel(spec, shape, input_names, is_hidden, options)
        specs = spec.list_stacks()[0] * spec.arguments.get("count", 1)
        layers, output_shape = self.build_layers(specs, shape, input_names, is_hidden)
        if spec.name != "Residual":
            return (Repeat if spec.name == "Repeat" else Pipeline)(layers, **options), output_shape
        dtype, projection = self._get_dtype(is_hidden), None
        if output_shape != shape:
            name = self._make_name("projection")
            projection = make_projection(shape, output_shape, name=name, dtype=dtype)
            if projection is None:
                problem = (
                    f"Residual cannot add its input of shape {shape[1:]} to its layers' output "
                    f"of shape {output_shape[1:]}."
                )
                hint = (
                    "A projection changes only the last axis, or downsamples by a stride. Use "
                    "padding: same, or write both paths as Parallel branches with merge: Add."
                )
                raise self.config.make_error(spec.key, problem, hint)
            with self._translate_errors(spec, f"an input of shape {shape[1:]}"):
                self._build_layer(projection, shape, allow_dense_on_image=True)
        merge = keras.layers.Add(name=self._make_name("Add"), dtype=dtype)
        return Residual(layers, merge, projection, **options), output_shape

    def _build_parallel(
        self,
        spec: LayerSpec,
        shape: Shape,
        input_names: list[str],
        is_hidden: bool,
        options: dict[str, Any],
    ) -> tuple[Parallel, Shape]:
        branches, shapes = [], []
        for index, specs in enumerate(spec.list_stacks()):
            name = self._make_name("Branch")
            if layout := self.branch_layouts.get((*spec.key, spec.name, "branches", index)):
                layers, output_shape = self._build_column_branch(layout, shape, is_hidden)
            else:
                layers, output_shape = self.build_layers(specs, shape, input_names, is_hidden)
            branches.append(Branch(layers, name=name))
            shapes.append(output_shape)
        if len(branches) == 1:
            return Parallel(branches, None, **options), shapes[0]
        merge = self._make_layer(spec.merge, spec.merge.arguments, is_hidden)
        description = f"branches of shapes {' and '.join(str(item[1:]) for item in shapes)}"
        with self._translate_errors(spec.merge, description):
            merged = merge(list(map(keras.KerasTensor, shapes)))
            one_row = merge.compute_output_spec([keras.KerasTensor((1, *s[1:])) for s in shapes])
            if one_row.shape[0] not in (1, None):
                raise UserError("axis 0 would merge different rows.", "Use another axis.")
        return Parallel(branches, merge, **options), tuple(merged.shape)

    def _build_column_branch(
        self, branch: BranchLayout, shape: Shape, is_hidden: bool
    ) -> tuple[list[Any], Shape]:
        layers: list[Any] = []
        layout, spans = branch.layout, self.column_spans.select_columns(branch.columns)
        if not self.inputs.is_single_raw_image:
            selector = ColumnSelector(
                branch.columns,
                self.column_spans.list_spans(branch.columns),
                (spans.width,) if branch.shape is None else branch.shape,
                name=self._make_name("columns"),
            )
            layers, shape = [selector], selector.compute_output_shape(shape)
        input_names = [
            slot.name
            for column in branch.columns
            for slot in self.inputs.features_by_column[column].get_input_specs()
        ]
        if layout.encoders:
            is_followed = is_hidden or _has_units(layout.body)
            encoders, _ = self.build_encoders(layout.encoders, spans, is_followed)
            layers, shape = [*layers, encoders], encoders.compute_output_shape(shape)
            input_names = []
        body, shape = self.build_layers(layout.body, shape, input_names, is_hidden)
        return [*layers, *body], shape

    def _make_layer(self, spec: LayerSpec, arguments: dict[str, Any], is_hidden: bool) -> Any:
        backbone = spec.name == "Pretrained" and self.backbones.get(str(arguments.get("source")))
        return make_component(
            "layer",
            {spec.name: arguments},
            self.config,
            spec.key,
            name=self._make_name(spec.name),
            dtype=self._get_dtype(is_hidden and spec.name not in _FLOAT32_LAYERS),
            value_range=(0, 1),  # Augmentation layers receive scaled pixels.
            **({"stored": backbone} if backbone else {}),
        )

    def _would_round_ids(self, spec: LayerSpec, later_specs: list[LayerSpec]) -> bool:
        """Returns whether half precision would change ids. Keras' Embedding does not cast them."""
        specs = later_specs if is_builtin_name("layer", spec.name) else [spec, *later_specs]
        return bool(self.precision) and any(
            takes_ids(item, self.config) for item in iterate_layers(specs)
        )

    @contextmanager
    def _set_sublayer_dtype(self, spec: LayerSpec, is_hidden: bool) -> Iterator[None]:
        """Sets Keras' global policy, from which a custom layer's sublayers take their dtype."""
        previous_policy = keras.config.dtype_policy()
        if not is_builtin_name("layer", spec.name):
            keras.config.set_dtype_policy(self._get_dtype(is_hidden))
        try:
            yield
        finally:
            keras.config.set_dtype_policy(previous_policy)

    def _wrap_faulty_layer(self, layer: Any) -> Any:
        """Returns `layer`, or a `Pipeline` that works around its fault in Keras 3.16."""
        if isinstance(layer, keras.layers.Equalization):
            # It returns its symbolic input, which Sequential would reject as a cycle.
            return Pipeline([layer], name=self._make_name("Pipeline"))
        if isinstance(layer, keras.layers.RandomCrop):
            # It does not crop at inference. In training, the center crop changes nothing.
            center_crop = keras.layers.CenterCrop(
                layer.height,
                layer.width,
                layer.data_format,
                name=self._make_name("CenterCrop"),
                dtype=layer.dtype_policy,
            )
            return Pipeline([layer, center_crop], name=self._make_name("Pipeline"))
        return layer

    def _make_name(self, class_name: str) -> str:
        self.layer_counts[class_name] += 1
        return f"{class_name.lower()}_{self.layer_counts[class_name]}"

    def _get_dtype(self, is_hidden: bool) -> str:
        return f"mixed_{self.precision}" if self.precision and is_hidden else "float32"

    @contextmanager
    def _translate_errors(self, spec: LayerSpec, input_description: str) -> Iterator[None]:
        try:
            yield
        except KERAS_ERRORS as error:
            subject = f"{spec.name} on {input_description}"
            raise translate_keras_error(self.config, spec.key, subject, error) from error

    def _remove_shape_arguments(self, spec: LayerSpec, shape: Shape) -> dict[str, Any]:
        """Returns the layer's arguments without any input shape, which must equal `shape`."""
        arguments = dict(spec.arguments)
        keys = list(_SHAPE_ARGUMENTS)
        if spec.name == "Dense":
            keys.append("input_dim")
        declared = [arguments.pop(key) for key in keys if key in arguments]
        if declared and tuple(np.atleast_1d(declared[0])) != shape[1:]:
            problem = f"the input has shape {shape[1:]}, not {declared[0]}."
            raise self.config.make_error(spec.key, problem, "Remove the shape argument.")
        return arguments

    def _build_layer(self, layer: Any, shape: Shape, allow_dense_on_image: bool = False) -> Shape:
        """Builds `layer` for `shape`, checks its memory use and returns its output shape."""
        takes_image = any(shape[1:] == image.shape for image in self.inputs.image_features)
        if isinstance(layer, keras.layers.Dense) and takes_image and not allow_dense_on_image:
            problem = "Dense applied directly to an image would see one pixel at a time."
            raise UserError(problem, "Put Flatten before it.")
        _check_input_rank(layer, shape)
        with self.budget.defer_allocation(layer):
            output = layer(keras.KerasTensor(shape))
        if not isinstance(output, keras.KerasTensor):
            problem = "this layer has several outputs, and the next one takes one."
            raise UserError(problem, "Remove return_state, or give Bidirectional a merge_mode.")
        output_shape = tuple(output.shape)
        if any(size is not None and size <= 0 for size in output_shape):
            problem = f"nothing is left of an input of shape {shape[1:]}."
            raise UserError(problem, "Use less pooling, or padding: same.")
        batch_shape = (self.config.fit.batch_size or 1, *(size or 1 for size in output_shape[1:]))
        hint = "Use a smaller fit.batch_size."
        require_memory(
            _BYTES_PER_OUTPUT * math.prod(batch_shape), f"a batch of shape {batch_shape}", hint
        )
        return output_shape


def _check_input_rank(layer: Any, shape: Shape) -> None:
    """Raises with the expected axes, where Keras' message would give only their number."""
    rank = getattr(layer.input_spec, "ndim", None) or getattr(layer.input_spec, "min_ndim", None)
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
        rank = rank or 3
    if rank in _AXES_BY_RANK and len(shape) < rank:
        raise ValueError(f"It expects the shape {_AXES_BY_RANK[rank]}. Put a Reshape before it.")


def _has_units(specs: list[LayerSpec]) -> bool:
    return any("units" in spec.arguments for spec in iterate_layers(specs))
