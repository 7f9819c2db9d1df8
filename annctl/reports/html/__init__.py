"""The self-contained HTML report. It is written for readers who are not statisticians."""
