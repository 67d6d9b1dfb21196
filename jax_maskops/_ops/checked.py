"""Checks that fail no program, and raise once it has finished."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.backend import backends

from jax_maskops import _cpu
from jax_maskops._ops import tracing
from jax_maskops._ops.options import Options, defaults
from jax_maskops._primitives.check import take_error

_MARKER_SIZE = 2048  # XLA may run a program of under 1000 operations at once, out of turn

_slots_in_use: set[int] = set()
_slots_lock = threading.Lock()


class CheckError(IndexError):
    """The first error of a function that ran under `checked`.

    `result` is what the function returned, computed as under `mode="drop"`.

    >>> try:
    ...     mo.checked(mo.segment_sum)(jnp.array([1, 2, 3]), jnp.array([0, 9, 0]), 2)
    ... except mo.CheckError as error:
    ...     error.result.tolist()
    [4, 0]
    """

    def __init__(self, message: str, result: Any = None):
        super().__init__(message)
        self.result = result


def checked[**Arguments, Results](f: Callable[Arguments, Results]) -> Callable[Arguments, Results]:
    """Wraps f, from outside any `jit`, so that a failed check costs none of its results.

    Checks that are traced inside f drop bad entries and record the first error. The wrapper waits
    for f's work before it raises. So donated arrays and Refs survive, no device waits in the middle
    of a program, and no mesh can hang.

    Args:
        f: Any function, usually a jitted one.

    Raises:
        CheckError: From the wrapper, if a check failed. It holds f's results.
        TypeError: If the wrapper is called inside a JAX transformation.

    >>> total = mo.checked(jax.jit(lambda data, ids: mo.segment_sum(data, ids, 2)))
    >>> total(jnp.array([1, 2, 3]), jnp.array([0, 1, 0])).tolist()
    [4, 2]
    """
    if not callable(f):
        raise TypeError(f"checked: f is a {type(f).__name__}; expected a function")

    @functools.wraps(f, updated=())
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Results:
        if tracing.is_transformed():
            raise TypeError(
                "checked: called inside a JAX transformation, where it cannot wait for results; "
                "put it outermost, as in mo.checked(jax.jit(f))"
            )
        slot = _take_slot()
        try:
            with defaults(defaults.value._replace(slot=slot)):
                result = f(*args, **kwargs)
            for leaf in jax.tree.leaves(result):  # raises any other failure of f's programs
                if isinstance(leaf, jax.Array) and not leaf.is_deleted():
                    leaf.block_until_ready()
        except BaseException as error:
            if message := _finish(slot):
                error.add_note(f"Before this, a check failed: {message}")
            raise
        if message := _finish(slot):
            raise CheckError(message, result)
        return result

    return run


def _take_slot() -> int:
    """The lowest free one. Its number is compiled in, so one thread compiles each program once."""
    with _slots_lock:
        slot = next(slot for slot in range(_cpu.slots + 1) if slot not in _slots_in_use)
        if slot == _cpu.slots:
            raise RuntimeError(f"checked: more than {_cpu.slots} calls are in progress at once")
        _slots_in_use.add(slot)
    take_error(slot)  # left by a program that was compiled under `checked` and run outside it
    return slot


def _finish(slot: int) -> str | None:
    """Waits for the slot's error. An interruption leaves the slot taken, as work may remain."""
    with jax.disable_jit(False):
        markers = [launch() for launch in _markers(*backends().values())]
    for marker in markers:
        marker.block_until_ready()
    message = take_error(slot)
    with _slots_lock:
        _slots_in_use.remove(slot)
    return message


@functools.lru_cache(maxsize=1)
def _markers(*clients: Any) -> list[Callable[[], jax.Array]]:
    """Tiny programs that between them run after all work that has been launched.

    f's results would not do: it may write only Refs, or keep its arrays in an object. Each device
    runs programs in order, except that the CPU has a separate order for those on several devices.
    """
    places: list[Any] = []
    for client in clients:
        devices = client.local_devices()
        places += devices
        if client.platform == "cpu" and len(devices) > 1:
            places.append(jax.NamedSharding(jax.sharding.Mesh(devices, "devices"), jax.P()))
    with jax.set_mesh(None), defaults(Options()):
        arrays = [jax.device_put(np.zeros(_MARKER_SIZE, np.float32), place) for place in places]
        marker = jax.jit(jax.lax.neg)
        return [functools.partial(marker.lower(array).compile(), array) for array in arrays]
