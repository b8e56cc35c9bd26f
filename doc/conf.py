"""Sphinx settings."""

from importlib import metadata

project = "skddm"
release = metadata.version("skddm")
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "examples", "_templates"]
templates_path = ["_templates"]
default_role = "py:obj"
html_theme_options = {"page_width": "1100px", "description": "Deep density models"}
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "auto_examples",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "parallel": 2,
}
# Inherited docstrings cite these pages of scikit-learn's manual.
_FOREIGN = {
    "accuracy_score",
    "df_output_transform",
    "sphx_glr_auto_examples_miscellaneous_plot_set_output.py",
}


def _as_text(_app, _environment, node, text):
    return text if node["reftarget"] in _FOREIGN else None


def setup(app):
    app.connect("missing-reference", _as_text)
