"""The site's navigation lists every page under docs/. The build fails if one is left out."""

from docsite.public_api import MODULES

# Each section has its pages' paths under docs/, without ".md". A path may be a glob.
NAVIGATION = {
    "Getting started": ["choosing", "from-mllib"],
    "Models": ["linear-models", "bayes", "trees", "nonlinear", "deep"],
    "Using the library": ["selection", "notebooks", "jobs", "clusters", "serving"],
    "The project": ["architecture", "extending", "benchmarks", "changelog"],
    "Reference": [f"reference/{page}" for page in ("index", *MODULES, "jobs")],
}
