"""Imports point one way, and docstrings keep up with signatures."""

import ast
import inspect
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

import skddm
from skddm._engine.parameters import SharedParameters

ROOT = Path(skddm.__file__).parent
FORBIDDEN = {
    "_columns": r"torch|skddm\.(?!_columns)",
    "_core": r"sklearn|narwhals|skddm\.(?!_core)",
    "_engine": r"skddm\.(?!_columns|_core|_engine)",
    "_em": r"skddm\.(?!_columns|_core|_engine|_em)",
}
PUBLIC = [getattr(skddm, name) for name in skddm.__all__]
ESTIMATORS = [c for c in PUBLIC if inspect.isclass(c) and issubclass(c, BaseEstimator)]


def imports(folder):
    for path in folder.rglob("*.py"):
        package = ".".join(path.parent.relative_to(ROOT.parent).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def documented(thing):
    """Return the names and types in the Parameters section of a docstring."""
    text = inspect.getdoc(thing) or ""
    section = re.search(r"Parameters\n-+\n(.*?)(\n\w[\w ]*\n-+\n|\Z)", text, re.S)
    entries = re.findall(r"^(\w[\w, ]*) : (.*)", section[1] if section else "", re.M)
    return {name: kind for names, kind in entries for name in names.split(", ")}


@pytest.mark.parametrize("layer", FORBIDDEN)
def test_imports_point_one_way(layer):
    names = set(imports(ROOT / layer))
    assert names
    assert not [name for name in names if re.match(FORBIDDEN[layer], name)]


def test_nothing_private_comes_from_a_dependency():
    foreign = [name for name in imports(ROOT) if not name.startswith("skddm")]
    assert not [name for name in foreign if "._" in name]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_parameter_is_documented_with_its_default(estimator):
    kinds = documented(skddm.DDMDensity) | documented(estimator)
    parameters = estimator(device=SharedParameters.device).get_params()
    assert set(documented(estimator)) <= set(parameters)
    for name, default in parameters.items():
        assert ast.literal_eval(kinds[name].split("default=")[1]) == default, name


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_methods_document_their_arguments(estimator):
    for name, method in inspect.getmembers(estimator, inspect.isfunction):
        if not name.startswith("_") and method.__module__.startswith("skddm"):
            arguments = list(inspect.signature(method).parameters)[1:]
            assert list(documented(method)) == arguments, name
