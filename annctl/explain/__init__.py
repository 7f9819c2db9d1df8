"""Model-agnostic explanations: SHAP values, partial dependence and permutation importance."""
