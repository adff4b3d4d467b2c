"""This package holds the command-line jobs, which read files, fit, evaluate and write results.

`command` is the entry point. Each job is a module with `add_arguments` and `run`, and its
docstring is its `--help` text: `prepare`, `train`, `tune`, `compare`, `evaluate`, `predict`, and
`chain` for the `run` job. They share these modules:

- `options`: the command-line arguments that several jobs take.
- `catalog`: builds estimators and grids from names and text.
- `labeled`: reads a labelled input, and splits it into training and test rows.
- `profile`: describes each column, and flags ids, constants and likely leaks.
- `fitting`: the steps that `train`, `tune` and `compare` have in common.
- `loading`: loads a saved model, and opens an input as that model needs it.
- `evaluation`: chooses the metric, and evaluates a model on test rows.
- `report`: renders `report.html`.
- `output`: writes an output folder as a draft, and moves it into place.
- `overlap`: refuses an output that overlaps an input or another output.
"""
