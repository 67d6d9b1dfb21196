"""Forward values of the torch-named functions against torch."""

import numpy as np
import pytest
from op_cases import VARIANTS, Draw, assert_matches, seeded

torch = pytest.importorskip("torch")


def in_torch(case):
    def convert(arg):
        if isinstance(arg, tuple):
            return tuple(map(convert, arg))
        return torch.from_numpy(arg.copy()) if isinstance(arg, np.ndarray) else arg

    args, kwargs = list(convert(tuple(case.args))), dict(case.kwargs)
    if case.name.startswith("scatter") and args[3].ndim == 0:  # only scatter takes a scalar
        args[3] = args[3].expand(args[2].shape)
    if case.name == "scatter" and kwargs["reduce"] is None:
        kwargs = {}
    if case.name == "masked_fill" and args[2].ndim:  # torch takes only a scalar
        return torch.where(args[1], args[2], args[0])
    if case.name == "bincount":
        counts = torch.bincount(*args, minlength=kwargs["length"])
        return counts.to(torch.int32 if args[1] is None else args[1].dtype)
    if case.name == "nonzero":
        return torch.nonzero(*args).int()
    if case.name == "take_along_dim":  # torch takes no negative index
        args[1] = args[1] % args[0].shape[args[2]]
    return getattr(torch.Tensor, case.name)(*args, **kwargs)


NAMED = [(name, reduce) for name, reduce in VARIANTS if hasattr(torch.Tensor, name)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "reduce"), [v for v in NAMED if v != ("index_reduce", "sum")])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_same_values_as_torch(name, reduce, dtype):
    draw = Draw(seeded(name, reduce, dtype), dtype, index_dtypes=["int64"])
    for _ in range(2):
        case = draw.case(name, reduce)
        if name in ("masked_select", "nonzero"):
            case.kwargs.clear()
        assert_matches(case.run(), in_torch(case).numpy(), str(case))
