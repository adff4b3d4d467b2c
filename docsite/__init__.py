"""This package builds the documentation site. It is not part of the installed library."""
