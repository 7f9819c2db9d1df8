"""Converts LightGBM's trees to a sum of weighted decision paths."""

from collections import defaultdict
from typing import Any

import numpy as np

from annctl.network.forest import DecisionPath, SplitCondition

Node = dict[str, Any]


def extract_decision_paths(trees: list[Node], units: int) -> dict[DecisionPath, np.ndarray]:
    """Returns decision paths whose contributions sum to the trees' output.

    A path contributes the difference between its node's value and the parent's. An inner node takes
    the value of one of its children, so a leaf with its parent's value needs no path.

    Args:
        trees: The `tree_info` of `Booster.dump_model`. Tree i belongs to unit `i % units`.
        units: The number of output units, which is the length of each contribution.
    """
    contributions: dict[DecisionPath, np.ndarray] = defaultdict(lambda: np.zeros(units))

    def visit_node(node: Node, path: DecisionPath, parent_value: float, unit: int) -> None:
        value = _get_node_value(node)
        contributions[path][unit] += value - parent_value
        if _is_leaf(node):
            return
        condition = SplitCondition(node["split_feature"], _round_down_to_float32(node["threshold"]))
        for is_above, child in ((False, node["left_child"]), (True, node["right_child"])):
            if not _is_leaf(child) or _get_node_value(child) != value:
                visit_node(child, (*path, (condition, is_above)), value, unit)

    for tree_index, tree in enumerate(trees):
        visit_node(tree["tree_structure"], (), 0.0, tree_index % units)
    return dict(contributions)


def _is_leaf(node: Node) -> bool:
    return "leaf_value" in node


def _get_node_value(node: Node) -> float:
    while not _is_leaf(node):
        node = node["right_child"] if _is_leaf(node["right_child"]) else node["left_child"]
    return node["leaf_value"]


def _round_down_to_float32(threshold: float) -> float:
    """Rounding down preserves the set of float32 values that exceed `threshold`."""
    rounded = np.float32(threshold)
    if float(rounded) > threshold:
        rounded = np.nextafter(rounded, np.float32(-np.inf))
    return float(rounded)
