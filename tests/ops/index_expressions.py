"""Random index expressions, for hypothesis."""

import jax
import numpy as np
from hypothesis import HealthCheck, assume, settings
from hypothesis import strategies as st


def seeded_examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def expressions(draw, kinds):
    """A generator for the data, x's shape, and an index with one item of each of some kinds."""
    rng = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    sizes, bounds = st.sampled_from([3, 2, 4, 1, 3, 2, 5, 0]), st.none() | st.integers(-6, 6)
    together = draw(st.lists(st.sampled_from([3, 2, 1]), min_size=1, max_size=2))
    shape, items = [], []
    for kind in draw(kinds):
        covered = {"new": 0, "mask": draw(st.integers(0, 2)), "rest": draw(st.integers(0, 2))}
        axes = [draw(sizes) for _ in range(covered.get(kind, 1))]
        if kind in ("int", "array"):
            axes = [axes[0] or 1]
            own = [size if rng.random() < 0.7 else 1 for size in together][
                rng.integers(len(together)) :
            ]
            array = rng.integers(-axes[0], axes[0], own, np.int32)
            items.append(array if kind == "array" else int(array.flat[0]))
        elif kind == "window":
            axes, stride = [axes[0] or 1], int(rng.choice([1, 1, 2]))
            size = int(rng.integers((axes[0] - 1) // stride + 1)) + 1
            start = int(rng.integers(axes[0] - (size - 1) * stride))
            items.append(jax.ds(start, size, stride))
        elif kind == "mask":
            items.append(np.asarray(rng.random(axes) < 0.6))
        elif kind == "slice":
            step = draw(st.sampled_from([None, -1, 2, -2, 3]))
            items.append(slice(*(draw(bounds) if rng.random() < 0.4 else None for _ in "ab"), step))
        else:
            items.append(None if kind == "new" else ... if ... not in map(_plain, items) else None)
            axes = axes if items[-1] is ... else []
        shape += axes
    shape += draw(st.lists(sizes, max_size=0 if any(map(is_window, items)) else 1))
    assume(np.prod(shape) <= 400)
    try:
        np.empty(shape)[in_numpy(items)]
    except IndexError:  # a mask's count need not broadcast with the arrays
        assume(False)
    return rng, tuple(shape), tuple(items)


def is_window(item):
    return isinstance(item, type(jax.ds(0, 1)))


def in_numpy(items):
    return tuple(
        slice(own.start, own.start + own.size * own.stride, own.stride) if is_window(own) else own
        for own in items
    )


def _plain(item):
    return None if isinstance(item, np.ndarray) else item


BASIC = ["slice", "int", "new", "rest"]
ANY = st.lists(st.sampled_from(["array", "slice", "array", "mask", *BASIC]), min_size=1, max_size=5)
ONE_MASK = st.lists(st.sampled_from(BASIC), max_size=4).flatmap(
    lambda k: st.permutations([*k, "mask"])
)
MASKS = st.tuples(
    st.lists(st.sampled_from(["array", "mask"]), min_size=1, max_size=2),
    st.lists(st.sampled_from(BASIC), max_size=2),
).flatmap(lambda kinds: st.permutations([*kinds[0], *kinds[1], "mask"]))
ROUTES = st.sampled_from([{"implementation": name} for name in ("ffi", "xla", None)])


def operands(rng, shape, index):
    """x, and values that broadcast to the selection."""
    x = rng.normal(size=shape)
    selection = [1 if rng.random() < 0.25 else size for size in np.shape(x[index])]
    return x, np.asarray(rng.normal(size=selection[rng.choice([0, 0, 0, 1, 9]) :]))
