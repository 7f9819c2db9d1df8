"""Writes scikit-learn's 8x8 digits.

They are Alpaydin and Kaynak's Optical Recognition of Handwritten Digits.
"""

from pathlib import Path

from sklearn.datasets import load_digits


def main(directory: Path) -> None:
    """Writes digits.csv."""
    table = load_digits(as_frame=True).frame.astype(int).rename(columns={"target": "digit"})
    table.to_csv(directory / "digits.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
