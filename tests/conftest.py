import itertools

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)

LONG_TABLE = 40  # cases


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="cross every op with every transformation, and let LLVM optimise every program",
    )


def pytest_collection_modifyitems(config, items):
    """Each transformation gets every third case of a long table, the next one another third."""
    if config.getoption("exhaustive"):
        return
    kept = []
    tests = itertools.groupby(items, lambda item: (item.path, item.originalname))
    for turn, ((path, _), cases) in enumerate(tests):
        cases = list(cases)
        is_sampled = path.parent.name == "transformations" and len(cases) > LONG_TABLE
        kept += cases[turn % 3 :: 3] if is_sampled else cases
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Compiling takes most of the time. Some tests are about what the compiler makes."""
    optimises = item.config.getoption("exhaustive") or item.path.parent.name == "routes"
    jax.config.update("jax_disable_most_optimizations", not optimises)
