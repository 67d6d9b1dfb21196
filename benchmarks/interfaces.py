"""The ways a problem is called. Each contender becomes a function of no arguments."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_maskops as mo
from benchmarks import data
from benchmarks.problems import ON_REFS, Function, Problem

INTERFACES = ("jit", "eager", "grad", "vmap", "fused", "donated", "scan", "ref")
IN_PLACE = ("donated", "scan", "ref")
BATCH = 4  # of vmap, and the steps of a scan

Runner = Callable[[], Any]


def _is_float(array: Any) -> bool:
    return not isinstance(array, mo.Segments) and bool(jnp.issubdtype(array.dtype, jnp.floating))


def arrays_for(problem: Problem, interface: str) -> list[np.ndarray]:
    """The problem's arrays, with a batch axis or a cotangent if the interface needs one."""
    arrays = list(problem.arrays)
    if interface in ("vmap", "scan"):
        first = int(interface == "scan")
        return arrays[:first] + [np.stack([array] * BATCH) for array in arrays[first:]]
    if interface == "grad":
        result = jax.eval_shape(problem.ours, *arrays)
        arrays.append(data.values(np.random.default_rng(0), result.shape, result.dtype))
    return arrays


def _transformed(function: Function, interface: str) -> Function:
    def with_gradient(*arrays: jax.Array) -> Any:
        *arrays, cotangent = arrays  # type: ignore[assignment]
        floats = {at: array for at, array in enumerate(arrays) if _is_float(array)}
        result, pullback = jax.vjp(
            lambda floats: function(*(floats.get(at, a) for at, a in enumerate(arrays))), floats
        )
        return result, pullback(cotangent)

    def between_neighbours(*arrays: jax.Array) -> jax.Array:
        result = function(*(array * 2 if _is_float(array) else array for array in arrays))
        return result * result + 1

    def in_scan(x: jax.Array, *arrays: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda x, step: (function(x, *step), None), x, arrays)[0]

    ways = {"grad": with_gradient, "fused": between_neighbours, "scan": in_scan}
    return jax.vmap(function) if interface == "vmap" else ways.get(interface, function)


def compiled(function: Function, interface: str, **options: Any) -> Any:
    donated = (0,) if interface in IN_PLACE else ()
    return jax.jit(_transformed(function, interface), donate_argnums=donated, **options)


def our_arrays(problem: Problem, arrays: list[jax.Array]) -> list[Any]:
    """With the ids that are ordered beforehand as Segments."""
    given: list[Any] = list(arrays)
    for at, count in problem.ordered.items():
        given[at] = mo.Segments(arrays[at], count)
    return given


def our_runner(problem: Problem, interface: str, arrays: list[jax.Array], mode: str) -> Runner:
    if interface == "ref":
        return _ref_runner(functools.partial(problem.ours, mode=mode, mo=ON_REFS), arrays)
    function = problem.ours if mode == "raise" else functools.partial(problem.ours, mode=mode)
    return jax_runner(function, interface, our_arrays(problem, arrays))


def _ref_runner(update: Function, arrays: list[jax.Array]) -> Runner:
    # A Ref cannot be waited for, but a result of the same program can.
    call = jax.jit(lambda *arrays: (update(*arrays), True)[1])
    ref, rest = jax.new_ref(arrays[0].copy()), arrays[1:]

    def step() -> jax.Ref:
        call(ref, *rest).block_until_ready()
        return ref

    return step


def jax_runner(function: Function, interface: str, arrays: list[jax.Array]) -> Runner:
    if interface == "ref":
        return _ref_runner(
            lambda ref, *rest: jax.ref.set(ref, ..., function(ref[...], *rest)), arrays
        )
    call = function if interface == "eager" else compiled(function, interface)
    if interface == "grad":
        return lambda: jax.block_until_ready(call(*arrays))
    if interface not in IN_PLACE:
        return lambda: call(*arrays).block_until_ready()
    state = [arrays[0].copy(), *arrays[1:]]

    def step() -> jax.Array:
        state[0] = call(*state)
        return state[0].block_until_ready()

    return step


def torch_runner(
    problem: Problem, interface: str, arrays: list[np.ndarray], waits: bool = True
) -> Runner | None:
    """torch takes part, if it is installed, wherever it has the same kind of call."""
    if interface not in ("jit", "eager", "grad") or not importlib.util.find_spec("torch"):
        return None
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"

    def tensor(at: int, array: np.ndarray) -> Any:
        if array.dtype == jnp.bfloat16:
            return torch.from_numpy(array.astype(np.float32)).to(device, torch.bfloat16)
        is_index = at > 0 and array.dtype == np.int32
        return torch.from_numpy(array.astype(np.int64) if is_index else array).to(device)

    if problem.torch is None:
        return None
    tensors = [tensor(*pair) for pair in enumerate(arrays)]
    call = functools.partial(problem.torch, torch)
    wait = torch.cuda.synchronize if waits and device == "cuda" else lambda: None
    if interface != "grad":
        return lambda: (call(*tensors), wait())[0]
    cotangent = tensors.pop()
    floats = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]

    def step() -> Any:
        result = call(*tensors)
        return (result, torch.autograd.grad(result, floats, cotangent), wait())

    return step
