"""The key under which a run stores each dataclass field.

The strings are the file format, and changing one needs a migration in `runs/compat/`. The keywords
are field names, and follow any rename. A new field needs a default that means the old behaviour.
"""

from annctl.calibration.extrapolation import LinearExtrapolation
from annctl.calibration.forecast_intervals import ForecastCalibration
from annctl.calibration.intervals import ConformalQuantiles
from annctl.calibration.support import Support
from annctl.calibration.target_transform import AsinhTransform
from annctl.calibration.widening import IntervalWidening
from annctl.data.calendar_grid import CalendarGrid
from annctl.data.clock import Clock
from annctl.data.column_format import ColumnFormat
from annctl.data.frequency import Frequency
from annctl.data.holidays import HolidayCalendar
from annctl.data.key_format import KeyFormat
from annctl.dataset.exclusions import RowExclusions
from annctl.features.base import Feature
from annctl.features.categorical import CategoricalFeature
from annctl.features.datetime import DatetimeFeature
from annctl.features.image import ImageFeature
from annctl.features.multihot.feature import MultiHotFeature
from annctl.features.numeric import NumericFeature
from annctl.features.preprocessor import Preprocessor
from annctl.features.pretrained.architecture import TransformerArchitecture
from annctl.features.pretrained.image import PretrainedImageFeature
from annctl.features.pretrained.provenance import PretrainedModel
from annctl.features.pretrained.text import PretrainedTextFeature
from annctl.features.series.calendar_lags import CalendarLags
from annctl.features.series.preprocessor import SeriesPreprocessor
from annctl.features.summary import ColumnSummary
from annctl.features.text.feature import TextFeature
from annctl.features.tokenizers.subwords import SubwordTokenizer
from annctl.output_spec import DecisionRule, Head
from annctl.runs.record import Ancestor, DataRecord, RefitRecord, RunRecord, TabularDataRecord
from annctl.serialization import declare_keys
from annctl.tasks.anomaly import AnomalyTask
from annctl.tasks.base import Task
from annctl.tasks.forecasting import ForecastTask
from annctl.tasks.multilabel.task import MultilabelTask
from annctl.tasks.numeric_target import NumericTargetTask
from annctl.tasks.regression.task import RegressionTask

# The record

declare_keys(
    RunRecord,
    name="name",
    job_key="job",
    seed="seed",
    versions="versions",
    config="config",
    data="data",
    preprocessor="inputs",
    summaries="summaries",
    targets="heads",
    dropped_columns="dropped",
    row_counts="rows",
    excluded_row_counts="left_out",
    test_exclusions="test_account",
    evaluation_split="scored_on",
    input_issue_counts="scored_inputs",
    layers="layers",
    history="history",
    best_epoch="kept_epoch",
    training_seconds="training_seconds",
    device="device",
    data_warnings="findings",
    pretrained_models="pretrained_models",
    plugin_digests="plugins",
    refit="refit",
    user_config="user_config",
    lineage="lineage",
    total_seconds="seconds",
    created_at="created",
    checksums="files",
    scores="scores",
)
declare_keys(
    Ancestor,
    path="run",
    name="name",
    job_key="job",
    model_checksum="model_checksum",
    created_at="created",
    row_count="rows",
    data="data",
    missing_markers="missing",
    fold_count="ensemble_folds",
    group_column="group",
)
declare_keys(
    RefitRecord,
    row_count="rows",
    epoch_count="epochs",
    seconds="seconds",
    held_out_targets="held_out_heads",
    is_scored="scored",
)
declare_keys(
    PretrainedModel,
    source="source",
    revision="revision",
    url="url",
    license="license",
    license_url="license_url",
)
declare_keys(
    DataRecord,
    fingerprints="fingerprints",
    sources="sources",
    order_formats="order",
    weight_formats="weight",
    slice_columns="slices",
    image_digest="photos",
    workbook_cells="workbook_cells",
    legacy_encoding="legacy_encoding",
    layout_quirks="layout_quirks",
    group_quirks="group_quirks",
    hashed_image_bytes="photo_bytes",
    stores_training_mask="stores_seen_mask",
)
declare_keys(
    TabularDataRecord,
    content_formats="content",
    has_coincidental_duplicates="repeats_by_chance",
    used_formats="used",
    used_has_coincidental_duplicates="used_repeats_by_chance",
    content_covers_time="content_covers_time",
)
declare_keys(RowExclusions, row_counts="left_out", failed_row_count="unanswered")

# Column formats

declare_keys(
    ColumnFormat,
    value_type="kind",
    decimal_separator="decimal",
    day_first="day_first",
    quirks="quirks",
    unit="unit",
    reference_magnitude="size",
    field_separator="separator",
    date_shape="date_shape",
    max_year="last_year",
    aliases="aliases",
    is_locked="settled",
    key_format="key",
)
declare_keys(
    KeyFormat,
    columns="columns",
    fields="fields",
    templates="templates",
    period_count="period_count",
    is_iso_week="is_iso_week",
    first_number="first_number",
    year_start="year_start",
    month_names="month_names",
)
declare_keys(
    Frequency,
    unit="unit",
    step_size="size",
    phase="phase",
    active_week_steps="open_steps",
    is_month_end="month_end",
    calendar="calendar",
)
declare_keys(CalendarGrid, cycle="cycle", day_offsets="day_offsets", roll="roll")
declare_keys(Clock, timezone="timezone", follows_utc="follows_utc")
declare_keys(HolidayCalendar, code="code", day_offsets="day_offsets")

# Features

declare_keys(
    Preprocessor,
    features="features",
    column_formats="readings",
    is_ordered_by_role="by_role",
    window="window",
    max_time_step="longest_step",
)
declare_keys(Feature, column="column", type="type", marks_imputation="marks_imputation")
declare_keys(
    NumericFeature,
    median="fill",
    center="center",
    scale="scale",
    has_missing_indicator="flag_missing",
    log_floor="floor",
)
declare_keys(ImageFeature, size="size", color="color", resize_mode="fitting")
declare_keys(
    PretrainedImageFeature, source="source", architecture="architecture", embedding_size="features"
)
declare_keys(
    TransformerArchitecture,
    family="family",
    layer_count="layers",
    hidden_size="width",
    intermediate_size="inner_width",
    head_count="heads",
    layer_norm_epsilon="epsilon",
    vocabulary_size="vocabulary",
    max_sequence_length="positions",
    patch_size="patch",
)
declare_keys(
    TextFeature,
    vocabulary="vocabulary",
    max_word_count="length",
    is_bag_of_words="bag",
    rules_version="rules",
    max_tokens_per_row="capacity",
    informative_token_count="telling",
    max_token_repeats="repeats",
    uses_term_frequency="by_count",
)
declare_keys(
    PretrainedTextFeature,
    source="source",
    architecture="architecture",
    tokenizer="subwords",
    sequence_length="tokens",
    mean_token_count="mean_tokens",
)
declare_keys(
    SubwordTokenizer,
    vocabulary="subwords",
    scores="scores",
    character_map="spelling",
    start_id="first",
    end_id="last",
    unknown_id="unknown",
    max_subword_length="longest",
    version="version",
    max_word_length="max_word_length",
    compositions="compositions",
    cluster_extenders="cluster_extenders",
    control_characters="control_characters",
)
declare_keys(
    CategoricalFeature, categories="categories", mode_index="most_common", missing_index="blank"
)
declare_keys(
    MultiHotFeature,
    vocabulary="vocabulary",
    row_counts="row_counts",
    separators="separators",
    bracketed="bracketed",
    compound_values="compound_values",
    imputation_value="imputation_value",
    has_unknown_input="has_unknown_input",
    is_complete="is_complete",
    expected_unknown_count="expected_unknown_count",
)
declare_keys(
    DatetimeFeature,
    median="fill",
    scale="scale",
    cycles="cycles",
    has_trend="trend",
    uses_local_time="uses_local_time",
)
declare_keys(CalendarLags, steps_by_weekday="steps_by_weekday", years="years", months="months")
declare_keys(
    SeriesPreprocessor,
    horizon="horizon",
    target="target",
    time="time",
    group="group",
    frequency="frequency",
    seasonal_periods="seasons",
    future_covariates="known",
    static_covariates="fixed",
    nullable_covariates="may_be_blank",
    usual_covariates="usual_covariates",
    calendar_lags="calendar_lags",
    scaling_version="scaling_version",
    typical_scale="typical_scale",
    typical_relative_scale="typical_relative_scale",
    fallback_scale="smallest_scale",
    clock="clock",
    holidays="holidays",
    fills_gaps_with_zeros="fills_gaps_with_zeros",
)
declare_keys(
    ColumnSummary,
    counts="counts",
    edges="edges",
    categories="categories",
    minimum="low",
    maximum="high",
    distinct_count="distinct",
    singleton_row_count="lone_rows",
    doubleton_row_count="paired_rows",
)

# Tasks and heads

declare_keys(
    Task,
    column="column",
    column_format="reading",
    classes="classes",
    positive_class="positive",
    class_priors="shares",
)
declare_keys(
    NumericTargetTask,
    mean="mean",
    center="center",
    scale="scale",
    support="support",
    has_configured_support="has_configured_support",
)
declare_keys(Support, low="low", high="high")
declare_keys(
    RegressionTask,
    tweedie_power="power",
    is_integer="whole",
    target_transform="warp",
    point_mass_bounds="piles",
    exposure_index="exposure",
    extrapolation="trend",
    conformal_quantiles="bounds",
    unconfirmed_limits="unconfirmed_limits",
    widening="widening",
)
declare_keys(
    IntervalWidening,
    indices="indices",
    values="values",
    biases="biases",
    offsets="offsets",
    max_squares="max_squares",
    variances="variances",
    loadings="loadings",
    ceilings="ceilings",
)
declare_keys(
    AsinhTransform, origin="origin", linear_width="softness", center="center", scale="scale"
)
declare_keys(
    LinearExtrapolation,
    input_indices="positions",
    range_limits="ends",
    range_widths="widths",
    slopes="slopes",
    std_coefficients="doubts",
    decays="decays",
)
declare_keys(
    ConformalQuantiles,
    quantile_levels="shares",
    target_transform="warp",
    learned_levels="learnt",
    coverage="coverage",
    shrinkage_to_mean="pull",
    width_exponent="contrast",
    median_width="usual_width",
    knots="knots",
    corrections="corrections",
)
declare_keys(
    ForecastTask,
    horizon="horizon",
    is_intermittent="intermittent",
    quantile_levels="levels",
    calibration="fan",
    has_quantile_outputs="has_quantile_outputs",
    rounds_point="rounds_point",
)
declare_keys(
    ForecastCalibration,
    quantile_levels="shares",
    scale_multipliers="factors",
    horizon_exponent="growth",
    intermittent_multipliers="intermittent_multipliers",
    event_multipliers="event_multipliers",
    correction_shrinkage="shrink",
)
declare_keys(AnomalyTask, features="features", input_columns="owners")
declare_keys(
    MultilabelTask,
    separator="separator",
    bracketed="bracketed",
    compound_values="compound_values",
    empty_is_unlabeled="empty_is_unlabeled",
)
declare_keys(
    Head,
    units="units",
    link="link",
    label_format="labels",
    temperature="temperature",
    bias="bias",
    tweedie_power="power",
    quantile_levels="quantiles",
)
declare_keys(
    DecisionRule,
    threshold="threshold",
    review_below="review_below",
    margin="margin",
    coverage="coverage",
    threshold_objective="goal",
    objective_value="goal_value",
    false_positive_rate="false_alarms",
    uses_class_weights="weighs_classes",
    tweedie_power="power",
)
