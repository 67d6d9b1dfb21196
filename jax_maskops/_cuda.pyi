from collections.abc import Callable, Sequence
from typing import Any

handlers: dict[str, object]
initialize: object
dry_runs: dict[str, Callable[..., tuple[int, Any]]]
runtime_version: int

def why_unusable(ordinals: Sequence[int]) -> str | None: ...
def take_error(slot: int) -> str | None: ...
