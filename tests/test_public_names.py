"""What an editor shows of each public name is enough, and true."""

import doctest
import inspect
import typing

import pytest

import tallymark

NAMES = {name: getattr(tallymark, name) for name in tallymark.__all__}
FUNCTIONS = [name for name, value in NAMES.items() if inspect.isfunction(value)]
EXAMPLES = [name for name, value in NAMES.items() if ">>>" in value.__doc__]
SCORERS = [n for n, v in NAMES.items() if isinstance(v, type) and tallymark.Scorer in v.__mro__[1:]]
AWAITED_TWINS = {"aevaluate", "arescore", "asimulate"}


@pytest.mark.parametrize("name", NAMES)
def test_its_annotations_can_be_resolved(name):
    hints = typing.get_type_hints(NAMES[name])
    assert all(not isinstance(hint, str | typing.ForwardRef) for hint in hints.values())


@pytest.mark.parametrize("name", sorted({*FUNCTIONS, *SCORERS} - AWAITED_TWINS))
def test_its_docstring_explains_each_argument(name):
    value = NAMES[name]
    parameters = inspect.signature(value.__init__ if name in SCORERS else value).parameters
    assert [one for one in parameters if f"{one}: " not in value.__doc__ and one != "self"] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_its_example_runs(name):
    example = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, dict(NAMES), name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_evaluate_says_what_it_returns():
    assert typing.get_type_hints(tallymark.evaluate)["return"] is tallymark.EvalResults
