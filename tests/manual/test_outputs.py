"""The comparison of documented and actual output detects mismatches."""

import pytest
from manual.outputs import extract_excerpt, matches_output
from manual.pages import run_examples, update_example_output


@pytest.mark.parametrize(
    ("documented", "actual", "is_match"),
    [
        ("accuracy  0.812  0.750 to 0.870", "accuracy 0.825 0.761 to 0.881", True),
        ("mase  0.490  0.387 to 0.702", "mase  0.490  0.377 to 0.668", True),
        ("mase  0.490  0.387 to 0.702", "mase  0.490  0.377 to 0.602", False),
        ("accuracy  0.812", "accuracy  0.750", False),
        ("accuracy  0.812", "precision  0.812", False),
        ("rent: 1,237", "rent: 1,251", True),
        ("rent: 1,237", "rent: 1,437", False),
        ("   0.2%  access", "   1.9%  access", True),
        ("  55.2%  yes", "  64.0%  yes", False),
        ("age  +0.26  ··██", "age  -0.51  ·█··", True),
        ("age  +5.4  ··██", "age  -5.4  ··██", False),
        ("reason,-0.165", "reason,-0.265", False),
        ("Series: 6", "Series: 7", False),
        ("quantile_0.1: 5", "quantile_0.11: 5", False),
        ("bridge,2025-01-01,1", "bridge,2026-01-01,1", False),
        ("Trained in 4.1 s.", "Trained in 61.0 s.", True),
        ("Saved to runs/a/20260101-101010", "Saved to runs/a/20271111-111111", True),
        ("Saved to runs/a/20260101-101010", "Saved to runs/b/20260101-101010", False),
    ],
)
def test_words_must_match_exactly_and_numbers_within_tolerance(documented, actual, is_match):
    assert matches_output([documented], [actual]) == is_match


def test_only_an_ellipsis_skips_lines():
    actual = ["Task: binary", "epoch 1", "epoch 2", "mase 0.5", "wape 0.1", "rmse 7", "Saved"]
    assert extract_excerpt(["...", "mase 0.9", "rmse 9", "..."], actual) == [
        "...",
        *actual[3:6],
        "...",
    ]
    assert extract_excerpt(["Task: tags", "...", "Saved"], actual) == [
        "Task: binary",
        "...",
        "Saved",
    ]
    assert extract_excerpt(["mase 0.5", "..."], actual) == [*actual[:4], "..."]
    assert not matches_output(["Task: binary"], extract_excerpt(["Task: binary"], actual))


def test_page_is_updated_with_the_actual_output():
    page = (
        "```yaml\n# a.yaml\nseed: 3\n```\n"
        "```console\n$ cat a.yaml\nCAT$ false\n$ echo $?\nCODE```\n"
        "```python\nprint(6 * 7)\n```\n\n```text\nPRODUCT```\n"
    )
    stale_page = page.replace("CAT", "seed: 4\n").replace("CODE", "").replace("PRODUCT", "41\n")
    expected = page.replace("CAT", "seed: 3\n").replace("CODE", "1\n").replace("PRODUCT", "42\n")
    assert update_example_output(stale_page) == expected


def test_unexpected_nonzero_exit_code_is_an_error():
    with pytest.raises(AssertionError, match="There is no run"):
        list(run_examples("```console\n$ annctl predict --age 3\n```\n"))
