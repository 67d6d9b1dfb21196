"""Spares work that a range check in the same program makes needless, or the check itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from jax_maskops._lowering.origins import producer_of, unrepeated, unreshaped

_CONFIG = "mhlo.backend_config"


def _check_of(token: ir.Value, indices: Sequence[ir.Value]) -> Any:
    """The call behind a token, if it is in this block and checks just these arrays; else None."""
    check = producer_of(unreshaped(token))
    if not check or check.name != "stablehlo.custom_call":
        return None
    target = check.attributes["call_target_name"].value
    if target != "maskops_check" or check.block != ir.InsertionPoint.current.block:
        return None
    same = list(map(unrepeated, check.operands)) == list(map(unrepeated, indices))
    return check if same else None


def take_over(token: ir.Value, indices: Sequence[ir.Value]) -> dict[str, Any]:
    """The attributes of the indices' check, if it is found, for a kernel that will do it itself.

    The check loses its side effect, so XLA drops it unless something else needs it.
    """
    if not (check := _check_of(token, indices)):
        return {}
    config = check.attributes[_CONFIG]
    check.attributes["has_side_effect"] = ir.BoolAttr.get("relied_on" in config)
    ranges = {name: np.array(config[name]).tolist() for name in ("lows", "highs")}
    return {**ranges, "messages": config["messages"].value, "echo": False}


def rely_on(token: ir.Value, indices: Sequence[ir.Value]) -> bool:
    """Whether the indices' check is found. If so it stays, even once nothing uses its token."""
    if not (check := _check_of(token, indices)):
        return False
    config = {entry.name: entry.attr for entry in check.attributes[_CONFIG]}
    config["relied_on"] = check.attributes["has_side_effect"] = ir.BoolAttr.get(True)
    check.attributes[_CONFIG] = ir.DictAttr.get(config)
    return True
