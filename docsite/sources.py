"""The site's sources are docs/, the README, the changelog and the generated reference."""

import os
import re
import shutil
from pathlib import Path

from docsite import reference
from docsite.navigation import NAVIGATION

ROOT = Path(__file__).parents[1].resolve()
DOCS = ROOT / "docs"

# These pages of the site show files that lie outside docs/.
_OUTSIDE = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
_RELATIVE_LINK = re.compile(r"\[([^\[\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)\s]*)?\)")
_CODE_BLOCK = re.compile(r"(```.*?```)", re.DOTALL)


def write_sources(folder: Path) -> None:
    """Write everything that Sphinx reads into a new folder."""
    shutil.copytree(DOCS, folder)
    files = {str(file.relative_to(DOCS)): file for file in DOCS.rglob("*.md")} | _OUTSIDE
    pages = {page: with_site_links(file.read_text(), page) for page, file in files.items()}
    pages["reference/index.md"] += f"\n{reference.overview()}"
    for caption, paths in NAVIGATION.items():
        toctree = ["```{toctree}", f":caption: {caption}", ":glob:", ":hidden:", "", *paths, "```"]
        pages["index.md"] += "\n" + "\n".join(toctree) + "\n"
    for page, text in (pages | reference.pages()).items():
        (folder / page).parent.mkdir(exist_ok=True)
        (folder / page).write_text(text)


def with_site_links(markdown: str, page: str) -> str:
    """Rewrite links that work in the repository so that they work on this page of the site.

    A link to a file that the site does not hold, such as a notebook, becomes its text. A link to a
    file that does not exist stays a link, so that Sphinx reports it.
    """
    folder = _OUTSIDE.get(page, DOCS / page).parent
    moved = {file: DOCS / name for name, file in _OUTSIDE.items()}

    def rewritten(link: re.Match[str]) -> str:
        text, path, anchor = link.groups("")
        target = (folder / path).resolve()
        target = moved.get(target, target)
        if target.exists() and not target.is_relative_to(DOCS):
            return text
        return f"[{text}]({os.path.relpath(target, (DOCS / page).parent)}{anchor})"

    parts = _CODE_BLOCK.split(markdown)
    parts[::2] = [_RELATIVE_LINK.sub(rewritten, prose) for prose in parts[::2]]
    return "".join(parts)
