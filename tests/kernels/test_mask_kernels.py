"""fill, expand and compress around vector and chunk edges, bit for bit."""

import jax
import numpy as np
import pytest
from kernel_cases import assert_same_bits, random_bits, same_at_every_level

import jax_maskops as mo

FFI = {"implementation": "ffi"}
every_width = pytest.mark.parametrize(
    "dtype", ["uint8", "float16", "float32", "int64", "complex128"]
)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def moves(x, mask, source):
    return (
        mo.masked_fill(x, mask, source[0], **FFI),
        mo.masked_scatter(x, mask, source, mode="drop", **FFI),
        mo.masked_select(x, mask, size=source.size, mode="drop", **FFI),
    )


def assert_moved(results, x, mask, source):
    where = np.flatnonzero(np.broadcast_to(mask, x.shape))
    paired = where[: source.size]
    filled, expanded, packed = x.copy(), x.copy(), np.zeros_like(source)
    filled.reshape(-1)[where] = source[0]
    expanded.reshape(-1)[paired] = source[: paired.size]
    packed[: paired.size] = x.reshape(-1)[paired]
    for name, *pair in zip(
        ("fill", "expand", "compress"), results, (filled, expanded, packed), strict=True
    ):
        assert_same_bits(*pair, f"{name}: x {x.shape}, mask {mask.shape}, source {source.size}")


@every_width
def test_lengths_around_vector_edges(dtype):
    """In a batch, rows of odd length start at every misalignment."""
    rng, rows, calls = np.random.default_rng(0), 65, []
    for length in (1, 3, 7, 8, 9, 15, 17, 31, 33, 63, 64, 65, 127, 128, 129, 257):
        mask = rng.random((rows, length)) < np.linspace(0, 1, rows)[:, None]
        room = length * 2 // 3 + 1  # so the source ends at many places within a vector
        calls.append(
            (random_bits(rng, mask.shape, dtype), mask, random_bits(rng, (rows, room), dtype))
        )
    results = same_at_every_level(lambda calls: [jax.vmap(moves)(*call) for call in calls], calls)
    for call, result in zip(calls, results, strict=True):
        for row in range(rows):
            assert_moved([r[row] for r in result], *(array[row] for array in call))


@every_width
@pytest.mark.parametrize("extra", [-1, 0, 65])
def test_chunks_meet_without_gap_or_overlap(dtype, extra):
    rng = np.random.default_rng(1)
    length = (1 << 20) // np.dtype(dtype).itemsize + extra
    x, source = random_bits(rng, length, dtype), random_bits(rng, length // 2, dtype)
    ramp = np.arange(length)
    masks = [rng.random(length) < density for density in (0, 0.001, 0.5, 0.7, 0.999, 1)]
    masks += [ramp // 1000 % 2 == 0, ramp >= length - 3, ramp % 64 == 63]
    for mask in masks:
        assert_moved(same_at_every_level(moves, x, mask, source), x, mask, source)


@pytest.mark.parametrize(
    ("shape", "mask_shape"),
    [
        *(
            ((300_000 // width, width), (300_000 // width, 1))
            for width in (2, 3, 9, 17, 63, 64, 4099)
        ),
        *(((300_000 // width, width), (width,)) for width in (2, 63, 65, 4099)),
        ((3, 100_003), (3, 1)),
        ((7, 11, 13, 301), (7, 1, 13, 1)),
        ((7, 11, 301, 13), (1, 11, 1, 13)),
        ((5, 3, 150, 130), (5, 1, 150, 130)),
        ((16_001, 5, 3), (16_001, 1, 3)),
        ((301, 67, 2, 7), (301, 1, 2, 1)),
        ((300_001,), ()),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_broadcast_masks(shape, mask_shape, dtype):
    rng = np.random.default_rng(2)
    x, source = random_bits(rng, shape, dtype), random_bits(rng, 140_001, dtype)
    for density in (0.3, 0.9):
        mask = np.asarray(rng.random(mask_shape) < density)
        assert_moved(same_at_every_level(moves, x, mask, source), x, mask, source)


@pytest.mark.parametrize("mask_shape", [(700, 301), (700, 1)])
def test_in_place_and_constant_operands(mask_shape):
    rng = np.random.default_rng(3)
    x, mask = rng.integers(0, 99, (700, 301)), rng.random(mask_shape) < 0.5
    source = rng.integers(0, 99, 90_000)
    constant = jax.numpy.full_like
    got = same_at_every_level(lambda x, *rest: moves(x + 1, *rest), x, mask, source)
    assert_moved(got, x + 1, mask, source)
    got = same_at_every_level(lambda x, *rest: moves(constant(x, 7), *rest), x, mask, source)
    assert_moved(got, np.full_like(x, 7), mask, source)
    got = same_at_every_level(lambda x, m, s: moves(x, m, constant(s, 7)), x, mask, source)
    assert_moved(got, x, mask, np.full_like(source, 7))


@pytest.mark.parametrize("length", [63, 65, 8191, 8193, 2_500_001])
def test_the_count_is_exact(length):
    """A narrow counter would overflow on a full mask."""
    x, mask = np.zeros(length, np.uint8), np.ones(length, bool)
    mask[length // 2] = False
    (packed,) = same_at_every_level(
        lambda *a: [mo.masked_select(*a, size=length - 1, **FFI)], x, mask
    )
    assert packed.size == length - 1
    with pytest.raises(Exception, match=f"selects {length - 1} "):
        mo.masked_select(x, mask, size=length - 2, **FFI).block_until_ready()
