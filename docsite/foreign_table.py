"""`python -m docsite.foreign_table` writes the table of other libraries' parameters into its page.

The table is committed, rather than filled in by the site, because people also read the page in the
repository. A test fails when it is out of date.
"""

import re
from pathlib import Path

from sparkml_course.base.foreign_params import ESTIMATORS, FOREIGN_PARAMS, GRADIENT_BOOSTING, TREES

PAGE = Path(__file__).parents[1] / "docs/tutorials/from-xgboost.md"
MARKER = "<!-- foreign-params -->"

_GROUP_TITLES = {
    TREES: "Trees, forests and boosting",
    GRADIENT_BOOSTING: "Gradient boosting only",
    ESTIMATORS: "Any estimator that has the Param",
}


def table() -> str:
    """Return the table as Markdown."""
    lines = ["| XGBoost, LightGBM or scikit-learn | Here | Note |", "|---|---|---|"]
    for group, rows in FOREIGN_PARAMS.items():
        lines.append(f"| **{_GROUP_TITLES[group]}** | | |")
        for names, ours, note in rows:
            theirs = ", ".join(f"`{name}`" for name in names.split())
            lines.append(f"| {theirs} | {f'`{ours}`' if ours else 'None'} | {note} |")
    return "\n".join(lines) + "\n"


def with_table(page: str) -> str:
    """Return the page with the current table after the marker, in place of any table there."""
    before, marker, after = page.partition(MARKER)
    if not marker:
        raise ValueError(f"The page has no line {MARKER}.")
    after = re.sub(r"\A\s*(\|.*\n)*\s*", "", after)
    return f"{before}{MARKER}\n\n{table()}\n{after}".rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text()))
