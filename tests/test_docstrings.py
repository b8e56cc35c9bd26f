import doctest

import pytest

import skddm


@pytest.mark.parametrize("name", skddm.__all__)
def test_the_examples_in_docstrings_hold(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(skddm, name), name, globs={}):
        runner.run(example)
    assert not runner.failures
