"""How `make docs` builds the manual."""

import cliplake

project, release = "cliplake", cliplake.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
html_theme, html_title = "furo", f"cliplake {release}"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "inherited-members": "Exception"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
