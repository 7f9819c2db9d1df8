"""The parts of a config that data loading, splitting and preprocessing depend on."""

from dataclasses import dataclass, replace
from typing import Self

from annctl.config.data import get_target_setting
from annctl.config.ensemble import has_independent_members
from annctl.config.layers import (
    ID_COUNT_ARGUMENTS,
    iterate_layers,
    list_layer_names,
    make_layer_specs,
)
from annctl.config.output import OutputLayerSpec
from annctl.config.schema import ColumnPreprocessingConfig, Config
from annctl.errors import UserError


@dataclass(frozen=True)
class TargetSettings:
    """The config's settings for one target."""

    config: Config
    column: str | None
    task: str | None = None
    positive: str | None = None
    label_separator: str | None = None
    preprocessing: ColumnPreprocessingConfig | None = None
    output_spec: OutputLayerSpec = OutputLayerSpec()  # noqa: RUF009 (it is frozen)

    def make_error(self, key: str, problem: str, hint: str = "") -> UserError:
        """Returns an error at `key` of the `data` section."""
        data = self.config.data
        shared_keys = [
            name for name in ("positive", "task") if isinstance(getattr(data, name), str)
        ]
        # The shared value was probably meant for one target.
        if shared_keys and len(data.targets) > 1:
            name, value = shared_keys[0], getattr(data, shared_keys[0])
            hint = f"data.{name} holds for every target. For one, write {{TARGET: {value}}}. {hint}"
        return self.config.make_error(("data", key), problem, hint.strip())


def get_target_settings(
    config: Config, column: str | None, preprocessing: ColumnPreprocessingConfig | None
) -> TargetSettings:
    """Returns the settings for the target `column`, which is spelled as in the table."""
    data, output_spec = config.data, OutputLayerSpec.from_config(config)
    if len(data.targets) > 1:  # The output width then belongs to no single target.
        output_spec = replace(output_spec, units=None)
    return TargetSettings(
        config,
        column,
        task=get_target_setting(column, data.task),
        positive=get_target_setting(column, data.positive),
        label_separator=get_target_setting(column, data.tag_separator),
        preprocessing=preprocessing,
        output_spec=output_spec,
    )


@dataclass(frozen=True)
class InputRequirements:
    """What the network requires of its inputs, so that preprocessing need not inspect layers.

    Attributes:
        is_auto: Whether the layers are chosen automatically.
        is_row_wise: Whether a target is predicted from one row, which allows column encoders.
        has_table_embedding: Whether it takes category ids, bags of words and missing indicators.
        has_token_embedding: Whether it takes a text as an ordered sequence of tokens.
        pretrained_source: The `source` of the first user-defined Pretrained layer.
        has_independent_members: Whether each ensemble member can hold out its own fold.
        reconstructs_input: Whether it is an autoencoder.
        window: The value of `data.window`.
        preset: The preset of `auto`.
    """

    is_auto: bool
    is_row_wise: bool
    has_table_embedding: bool
    has_token_embedding: bool
    pretrained_source: str | None
    has_independent_members: bool
    reconstructs_input: bool
    window: int | None
    preset: str = "default"

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Returns the requirements of the user-defined layers, or of those that `auto` chooses."""
        names = list_layer_names(config.model.layers)
        id_layer_names = ID_COUNT_ARGUMENTS.keys() & names
        reconstructs_input = config.data.is_anomaly_detection
        is_row_wise = not config.data.window and not reconstructs_input
        return cls(
            is_auto=not names,
            is_row_wise=is_row_wise,
            has_table_embedding=names[0] == "TableEmbedding" if names else is_row_wise,
            has_token_embedding=any(name.endswith("Embedding") for name in id_layer_names),
            pretrained_source=next(iter(list_layer_sources(config)), None),
            has_independent_members=has_independent_members(config) if names else is_row_wise,
            reconstructs_input=reconstructs_input,
            window=config.data.window,
            preset=config.preset,
        )


def list_layer_sources(config: Config) -> list[str]:
    """Returns the `source` argument of each user-defined Pretrained layer."""
    layers = iterate_layers(make_layer_specs(config.model.layers))
    sources = (layer.arguments.get("source") for layer in layers if layer.name == "Pretrained")
    return [source for source in sources if isinstance(source, str)]
