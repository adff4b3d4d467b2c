"""These are Sphinx's settings for the site."""

from sparkml_course import __version__

project = "sparkml_course"
release = __version__

extensions = ["myst_parser"]
myst_enable_extensions = ["deflist"]
# Headings get GitHub's anchors, so that one link works in the repository and on the site.
myst_heading_anchors = 4
smartquotes = False  # they would turn the two hyphens of an option into a dash
highlight_language = "text"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False
html_use_index = False
