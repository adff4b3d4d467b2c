"""The site's navigation lists every page under docs/. The build fails if one is left out."""

from docsite.public_api import MODULES

# Each section has its pages' paths under docs/, without ".md". A path may be a glob.
NAVIGATION = {
    "Tutorials": [
        "tutorials/first-model",
        "tutorials/from-mllib",
        "tutorials/from-xgboost",
        "notebooks",
    ],
    "Basics": ["choosing", "estimators", "inputs", "features", "outputs", "saving"],
    "Models": [
        "linear-models",
        "bayes",
        "trees",
        "boosting",
        "neighbors",
        "kernel",
        "neural",
        "deep",
        "ensembles",
    ],
    "Assessing a model": ["tuning", "row-identity", "evaluation", "inspection", "plots"],
    "Production": ["jobs", "files", "clusters", "sizing", "failures", "serving"],
    "Look-up": ["mllib-differences", "limits", "benchmarks", "changelog"],
    "Development": ["architecture", "extending"],
    "Reference": [f"reference/{page}" for page in ("index", *MODULES, "jobs")],
}
