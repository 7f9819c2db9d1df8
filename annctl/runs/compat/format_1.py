"""Upgrades format 1 (annctl 0.2.0) for the step from format 2, keeping the run's behaviour."""

import numpy as np

from annctl.features.preprocessor import Preprocessor
from annctl.runs.compat.format_2 import VERSION_1_CELL_QUIRKS
from annctl.serialization import JsonObject, deserialize

_HASHED_IMAGE_BYTES = 1 << 16
_LAYOUT_QUIRKS = (
    "single_header_row",
    "skip_sparse_leading_rows",
    "labeled_totals_only",
    "unchecked_footer",
)
_KEYS_MOVED_TO_HEADS = ("target", "output", "decision")


def migrate_record(record: JsonObject) -> JsonObject:
    """Migrates run.json from format 1, which had one target and no excluded row counts."""
    retained = {key: value for key, value in record.items() if key not in _KEYS_MOVED_TO_HEADS}
    return retained | {
        "data": _migrate_data(record),
        "inputs": record["inputs"] | {"readings": _pin_version(record["inputs"]["readings"])},
        "heads": [_migrate_head(record)],
        "summaries": _migrate_summaries(record),
        "left_out": {},
        "test_account": {"left_out": {}},
        "target": record["target"]["column"],
        "classes": record["classes"] or None,
        "threshold": record["decision"]["threshold"],
        "scored_rows": record["rows"][record["scored_on"]],
        "unseen": None,
    }


def derive_training_mask(
    hashes: dict[str, np.ndarray], split_name: str, has_coincidental_duplicates: bool
) -> np.ndarray:
    """Returns which scored rows the run was trained on, from the arrays of row_hashes.npz."""
    if split_name != "test" or has_coincidental_duplicates:
        return np.full(len(hashes[split_name]), split_name == "train")
    return np.isin(hashes["test"], np.concatenate([hashes["train"], hashes["validation"]]))


def _pin_version(column_formats: JsonObject) -> JsonObject:
    """Adds the version that format 2 gave to the parsing rules of format 1."""
    return {name: column_format | {"version": 1} for name, column_format in column_formats.items()}


def _migrate_data(record: JsonObject) -> JsonObject:
    return record["data"] | {
        "content": _pin_version(record["data"]["content"]),
        "order": _pin_version(record["data"]["order"]),
        "used": {},
        "used_repeats_by_chance": False,
        "weight": {},
        "workbook_cells": "stored",
        "layout_quirks": _LAYOUT_QUIRKS,
        "group_quirks": VERSION_1_CELL_QUIRKS,
        "photo_bytes": _HASHED_IMAGE_BYTES,
        "stores_seen_mask": False,
    }


def _migrate_head(record: JsonObject) -> JsonObject:
    target, name = record["target"], record["task"]
    task = {key: target[key] for key in ("column", "classes", "positive", "shares")}
    task["reading"] = {"kind": "category", "version": 1} if target["column"] else None
    if name == "regression":
        task["reading"] = {"kind": "number", "decimal": target["decimal"], "version": 1}
        task |= {key: target[key] for key in ("mean", "center", "scale")}
    if name == "anomaly":
        preprocessor = deserialize(Preprocessor, record["inputs"])
        task |= {
            "features": list(preprocessor.features_by_column),
            "owners": [column for column, _ in preprocessor.input_specs],
        }
    return {
        "name": name,
        "task": task,
        "head": record["output"],
        "decision": _migrate_decision(record),
    }


def _migrate_decision(record: JsonObject) -> JsonObject:
    config = record["config"]
    decision = record["decision"] | {"weighs_classes": "class_weight" in config["fit"]}
    for objective, value in config["decision"].get("threshold", {}).items():
        if objective == "best":
            decision["goal"] = "best_f1"
        elif objective != "value":
            decision |= {"goal": objective, "goal_value": value}
    return decision


def _migrate_summaries(record: JsonObject) -> JsonObject:
    """Estimates each singleton count, which format 1 lacks, from the rate of unknown categories."""
    issue_counts, summaries = record["scored_inputs"], dict(record["summaries"])
    for name, unknown_count in issue_counts["unknown"].items():
        row_count = round(sum(summaries[name]["counts"]) * unknown_count / issue_counts["rows"])
        summaries[name] = summaries[name] | {"lone_rows": row_count}
    return summaries
