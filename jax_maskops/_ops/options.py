"""The options that every function takes, and their defaults."""

import contextlib
import functools
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

import jax
from jax.lax import GatherScatterMode

from jax_maskops._ops import inputs

Mode = Literal["raise", "drop", "fill", "clip", "promise_in_bounds"] | GatherScatterMode | None
Implementation = Literal["ffi", "xla"] | None

_MODES: dict[Any, str] = {mode: mode for mode in ("raise", "drop", "fill", "clip")} | {
    "promise_in_bounds": "drop",
    GatherScatterMode.PROMISE_IN_BOUNDS: "drop",
    GatherScatterMode.FILL_OR_DROP: "fill",
    GatherScatterMode.CLIP: "clip",
}


class Options(NamedTuple):
    mode: str = "raise"  # a value of _MODES
    implementation: Implementation = None
    deterministic: bool = False
    slot: int | None = None  # under `checked`, where errors are recorded

    @property
    def checks(self) -> bool:
        """Whether a bad index is an error, at once or under `checked`."""
        return self.mode == "raise"

    @property
    def raises(self) -> bool:
        """Whether a bad index fails the program."""
        return self.checks and self.slot is None


# Local to the thread, and part of the key of jit's caches.
defaults = jax.make_user_context(Options())


def options(
    *,
    mode: Mode = None,
    implementation: Implementation = None,
    deterministic: bool | None = None,
) -> "contextlib._GeneratorContextManager[None]":
    """A context manager or decorator that sets the defaults of the calls traced inside it.

    An argument passed to a call wins, and None keeps the current default. It nests, is local to the
    thread, and is part of jit's cache key.

    Args:
        mode: What an index out of range, or a count that does not fit, does. With `"raise"`, the
            default, the program fails when it runs: with a `JaxRuntimeError`, or a `ValueError` if
            it has run before. With `"drop"` it is padding. JAX's `"fill"`, `"clip"` and
            `"promise_in_bounds"` work too.
        implementation: `"ffi"` forces the kernels, and `"xla"` plain JAX. By default each call
            picks.
        deterministic: Whether floating reductions on a GPU must repeat bit for bit.

    Raises:
        ValueError: If `mode` or `implementation` is unknown.
        TypeError: If `deterministic` is not a bool.

    >>> with mo.options(mode="drop"):
    ...     mo.segment_sum(jnp.array([1, 2, 3]), jnp.array([0, -1, 0]), 2).tolist()
    [4, 0]
    """
    resolve("options", mode, implementation, deterministic)  # refuses a bad value at once
    return _as_defaults(mode, implementation, deterministic)


@contextlib.contextmanager
def _as_defaults(*given: Any) -> Iterator[None]:
    with defaults(resolve("options", *given)):
        yield


def resolve(
    name: str, mode: Mode, implementation: Implementation, deterministic: bool | None = None
) -> Options:
    """The options of a call that was passed these arguments."""
    if mode is None and implementation is None and deterministic is None:
        return defaults.value
    if deterministic is not None:
        deterministic = inputs.flag(name, "deterministic", deterministic)
    try:
        return _overridden(defaults.value, name, mode, implementation, deterministic)
    except TypeError:
        raise not_static(name, mode, implementation, deterministic) from None


def not_static(name: str, *given: Any) -> TypeError:
    came = ", ".join(repr(option) for option in given if not isinstance(option, Hashable))
    return TypeError(
        f"{name}: an option is {came}; expected a string or a bool that is known at trace time"
    )


@functools.lru_cache(maxsize=1024)
def _overridden(
    base: Options, name: str, mode: Mode, implementation: Implementation, deterministic: bool | None
) -> Options:
    if mode is not None and mode not in _MODES:
        raise ValueError(
            f"{name}: mode is {mode!r}; expected 'raise', 'drop', 'fill', 'clip' or "
            "'promise_in_bounds'"
        )
    if implementation not in (None, "ffi", "xla"):
        raise ValueError(
            f"{name}: implementation is {implementation!r}; expected None, 'ffi' or 'xla'"
        )
    return base._replace(
        mode=_MODES.get(mode, base.mode),
        implementation=implementation or base.implementation,
        deterministic=base.deterministic if deterministic is None else deterministic,
    )
