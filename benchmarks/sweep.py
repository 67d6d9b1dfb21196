"""Random cases over every public function, to find slow corners that no workload names."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks import data, interfaces, problems
from benchmarks.problems import Problem

_DTYPES = [np.float32] * 4 + [jnp.bfloat16, jnp.bfloat16, np.float16, np.float64, np.int32]
_WIDTHS = [1, 1, 1, 2, 3, 4, 7, 8, 16, 33, 64, 100, 128, 257, 512, 1024, 4096]
_REDUCTIONS = ["assign", "assign", "sum", "sum", "sum", "prod", "mean", "amax", "amin"]
_SEGMENTS = ["sum", "mean", "prod", "max", "min", "argmax", "argmin", "logsumexp", "softmax"]
_UNDERSCORED = ["masked_fill", "masked_scatter", "scatter", "put_along_axis", "index_update"]
_UNDERSCORED += ["index_update", "index_fill", "index_put"]
_UPDATES = [*_UNDERSCORED, "boolean_set", "at_update"]
_READS = ["masked_select", "boolean_get", "gather", "index_select", "at_get"]
_READS += ["segment", "segment", "gather_segment_sum"]


class Case:
    """One draw, which the seed and the case's number determine."""

    def __init__(self, seed: int, number: int, most_elements: int):
        self._rng = np.random.default_rng([seed, number])
        self._kind = self._pick(_UPDATES + _READS)
        self.dtype = np.dtype(self._pick(_DTYPES))
        ways = [way for way in interfaces.INTERFACES if way != "grad" or self.dtype.kind != "i"]
        ways = [way for way in ways if self._kind in _UPDATES or way not in interfaces.IN_PLACE]
        self.interface = self._pick([w for w in ways if w != "ref" or self._kind in _UNDERSCORED])
        self._size = int(10 ** self._rng.uniform(2, math.log10(most_elements)))
        if self.interface in ("vmap", "scan"):
            self._size //= interfaces.BATCH
        self._words = [f"#{number}", self._kind, self.interface, self.dtype.name]

    @property
    def name(self) -> str:
        return " ".join(self._words)

    def build(self) -> Problem:
        masked = self._kind.startswith(("masked", "boolean"))
        return self._masked() if masked else self._indexed()

    def _pick(self, options: Sequence[Any]) -> Any:
        return options[self._rng.integers(len(options))]

    def _say(self, *words: Any) -> Any:
        self._words += [str(word).replace(" ", "") for word in words]
        return words[0]

    def _values(self, *shape: int) -> np.ndarray:
        return data.values(self._rng, shape, self.dtype)

    def _width(self, size: int) -> int:
        return self._pick([width for width in _WIDTHS if 4 * width <= max(size, 4)])

    def _masked(self) -> Problem:
        width = self._width(self._size)
        shape = (self._size // width, width)
        forms = [shape, shape, (shape[0], 1)] + [(1, width)] * self._kind.startswith("masked")
        density, run = self._pick([0, 0.01, 0.1, 0.5, 0.5, 0.9, 1]), self._pick([1, 1, 256])
        x, mask = self._values(*shape), data.mask(self._rng, self._pick(forms), density, run)
        mask.flat[0] = True  # JAX has no formulation for an empty source
        self._say(shape, f"mask{mask.shape}", f"p={density}", f"run={run}")
        count = np.count_nonzero(mask) * (x.size // mask.size)
        if self._kind == "masked_scatter":
            return problems.masked_scatter(x, mask, self._values(count))
        if self._kind.startswith("masked"):
            return getattr(problems, self._kind)(x, mask)
        mask, packed = (mask, [count]) if mask.shape == shape else (mask[:, 0], [-1, width])
        if self._kind == "boolean_get":
            return problems.boolean_get(x, mask)
        return problems.boolean_set(x, mask, self._values(count).reshape(packed))

    def _indexed(self) -> Problem:
        kind, rng = self._kind, self._rng
        inner = self._width(self._size)
        on_rows = kind in ("segment", "gather_segment_sum")
        outer = 1 if on_rows or rng.random() < 0.5 else self._width(self._size // inner)
        longer = self._size // (inner * outer)
        shorter = max(longer // self._pick([1, 1, 10, 10, 100, 10_000]), 1)
        count, bound = self._pick([(longer, shorter), (shorter, longer)])
        before, after = (outer,) * (outer > 1), (inner,) * (inner > 1)
        axis, shape = len(before), (*before, count, *after)
        spread = self._pick(["uniform", *data.DISTRIBUTIONS])
        self._say(shape, "into", bound, spread)
        x, updates = self._values(*before, bound, *after), self._values(*shape)
        per_element = kind in ("scatter", "put_along_axis", "gather")
        index = data.indices(rng, shape if per_element else (count,), bound, spread)

        if kind == "segment":
            kinds = _SEGMENTS[:7] if self.dtype.kind == "i" else _SEGMENTS
            kinds = [k for k in kinds if self.interface != "grad" or not k.startswith("arg")]
            return problems.segment(self._say(self._pick(kinds)), updates, index, bound)
        if kind == "gather_segment_sum":
            senders = data.indices(rng, (count,), bound)
            return problems.messages(x.reshape(bound, inner), self._values(count), senders, index)
        if kind in ("gather", "index_select", "index_fill"):
            return getattr(problems, kind)(x, axis, index)
        if kind in ("index_put", "at_update", "at_get"):
            steps = (slice(None, None, self._say(self._pick([1, 2, -1]))),) * len(after)
            values = np.ascontiguousarray(updates[(..., *steps)])
            index_of = lambda i: (*[slice(None)] * axis, i, *steps)  # noqa: E731
            if kind == "index_put":
                return problems.put(x, index_of, [index], values)
            if kind == "at_get":
                return problems.at_get(x, index_of, index)
            reduce = self._say(self._pick(["sum", "prod", "amax", "amin"]))
            return problems.at_update(x, index_of, index, values, reduce)
        return getattr(problems, kind)(x, axis, index, updates, self._say(self._pick(_REDUCTIONS)))
