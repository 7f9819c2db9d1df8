"""One-vs-rest logistic regression on TF-IDF of the unigrams and bigrams of `text`."""

from typing import Any

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier


def fit(frame: pd.DataFrame) -> tuple[Any, Any, pd.Index]:
    """Returns the vectorizer, a classifier tuned by 3-fold cross-validation, and the labels."""
    labels = frame.y.str.get_dummies("|")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    search = GridSearchCV(
        OneVsRestClassifier(LogisticRegression(solver="newton-cg", alpha=1.0)),
        {"estimator__alpha": [1, 0.1, 0.01]},
        scoring="average_precision",
        cv=3,
    )
    search.fit(vectorizer.fit_transform(frame.text), labels)
    return vectorizer, search.best_estimator_, labels.columns


def predict(fitted: tuple[Any, Any, pd.Index], frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the probability of each label."""
    vectorizer, classifier, labels = fitted
    probabilities = classifier.predict_proba(vectorizer.transform(frame.text))
    return pd.DataFrame(probabilities, frame.index, "probability_" + labels)
