"""What the text of a compiled program says about its kernels and its communication."""

import re

_COLLECTIVE = re.compile(
    r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
)


def kernels(text):
    """The name of each kernel call, in StableHLO or in compiled HLO."""
    return re.findall(r'(?:custom_call @|custom_call_target=")maskops_(?:emulated_)?(\w+)', text)


def collectives(compiled):
    """(operation, shape) for each array that is communicated, as long as no check fails."""
    text = re.sub(r".*/on_failure/.*", "", compiled.as_text())
    return [
        (operation, tuple(int(size) for size in sizes.split(",") if size))
        for types, operation in _COLLECTIVE.findall(text)
        for sizes in re.findall(r"\[([\d,]*)\]", types)
    ]


def operations(compiled):
    return {operation for operation, _ in collectives(compiled)}
