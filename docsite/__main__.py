"""`python -m docsite` writes the site's sources into build/docs, and the site into build/site."""

import shutil
import sys

from sphinx.cmd.build import main

from docsite.sources import ROOT, write_sources

sources, site = ROOT / "build/docs", ROOT / "build/site"
# An incremental build would not report a link to a page that has since been removed.
for folder in (sources, site):
    shutil.rmtree(folder, ignore_errors=True)
write_sources(sources)
options = ["--fail-on-warning", "--nitpicky", "--quiet", "--conf-dir", str(ROOT / "docsite")]
if status := main([*options, "--doctree-dir", str(sources / ".doctrees"), str(sources), str(site)]):
    sys.exit(status)
print(f"The site is at {site / 'index.html'}")
