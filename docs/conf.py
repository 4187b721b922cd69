"""Sphinx settings. Build with `sphinx-build docs docs/_build`."""

from torch_kgcr import __version__

project = "torch-kgcr"
release = __version__
copyright = "2026, the torch-kgcr authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
html_theme = "furo"
exclude_patterns = ["_build"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
