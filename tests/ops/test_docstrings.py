"""Every public function's docstring lists its arguments, and has an example that is right."""

import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import pytest

import jax_maskops as mo


@pytest.mark.parametrize("name", mo.__all__)
def test_example(name):
    names = {"mo": mo, "jax": jax, "jnp": jnp}
    example = doctest.DocTestParser().get_doctest(getattr(mo, name).__doc__, names, name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("name", [name for name in mo.__all__ if name != "CheckError"])
def test_arguments_and_errors_are_listed(name):
    function = getattr(mo, name)
    arguments, _errors = inspect.getdoc(function).split("Args:")[1].split("Raises:")
    listed = ", ".join(re.findall(r"(?m)^    (\w[\w, ]*):", arguments)).split(", ")
    assert sorted(listed) == sorted(inspect.signature(function).parameters)
