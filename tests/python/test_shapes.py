"""Operations that move elements, and indexing, against NumPy, or PyTorch where NumPy lacks one."""

import operator

import numpy as np
import pytest
import torch
import weft
from samples import ANY, agree, arithmetic, cases, common, quiet_numpy, read_together
from weft import Tensor

pytestmark = quiet_numpy


def with_extent(shape, axis, extent):
    changed = list(shape)
    changed[axis] = extent
    return changed


def test_views():
    for make in cases(80):
        x = make.of(make.shape(most=4))
        rank = x.values.ndim
        ones = tuple(axis for axis, n in enumerate(x.values.shape) if n == 1 and make.pick([True, False]))
        calls = [
            ("transpose", None),
            ("transpose", [int(axis) - make.pick([0, rank]) for axis in make.rng.permutation(rank)]),
            ("reshape", make.rng.permutation([*x.values.shape, 1]).tolist()),
            ("reshape", [make.pick([n for n in (1, *x.values.shape) if n]), -1]),
            ("expand_dims", make.pick([make.axis(rank + 1), (-1, make.between(0, rank))])),
            ("squeeze", make.pick([None, ones])),
            ("broadcast_to", [make.between(0, 2), *[3 if n == 1 else n for n in x.values.shape]]),
            ("flip", make.axes(rank)),
        ]
        calls += [("swapaxes", make.axis(rank), make.axis(rank))] if rank else []
        for name, *how in calls:
            agree(getattr(weft, name)(x.operand, *how), getattr(np, name)(x.values, *how), x.dtype, name, how, x)


def test_a_view_shares_memory_where_numpys_does():
    values = np.zeros((4, 6), np.float32)
    for call in (
        lambda x: x.T,
        lambda x: x.mT[1:, ::2],
        lambda x: x.reshape(2, -1, 3).transpose(2, 0, 1),
        lambda x: x[:, ::2].reshape(-1),
        lambda x: x.T.reshape(-1),
        lambda x: x[None, 2].squeeze(),
        lambda x: x.flatten(),
        lambda x: x.copy(),
        lambda x: x[[0, 1]],
    ):
        ours, theirs = call(weft.asarray(values)), call(values)
        assert (ours.shape, np.shares_memory(ours, values)) == (list(theirs.shape), np.shares_memory(theirs, values))


def test_joining():
    for make in cases(80):
        shape, dtypes = make.shape(1, 5), make.pick([ANY, [make.pick(ANY)]])
        axis = make.axis(len(shape))
        parts = [make.of(with_extent(shape, axis, make.pick([0, 1, 3, 17])), dtypes) for _ in range(make.between(1, 4))]
        axis = make.pick([axis, axis, None])
        expected = np.concatenate([part.values for part in parts], axis)
        agree(weft.concat([part.operand for part in parts], axis), expected, common(*parts), axis, parts)
        parts, axis = [make.of(shape[1:], dtypes) for _ in parts], make.axis(len(shape))
        expected = np.stack([part.values for part in parts], axis)
        agree(weft.stack([part.operand for part in parts], axis), expected, common(*parts), axis, parts)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad(mode):
    for make in cases():
        x = make.of(make.shape(1, 4))
        widths = make.rng.integers(0, 7, make.pick([(), (2,), (x.values.ndim, 2)])).tolist()
        value = {"constant_values": make.pick([0, 1, 2**24 + 1 if x.dtype == "int32" else 1])}
        how = value if mode == "constant" else {}
        try:
            expected = np.pad(x.values, widths, mode, **how)
        except ValueError:
            with pytest.raises(weft.ShapeError, match="empty axis"):
                weft.pad(x.operand, widths, mode)
            continue
        agree(weft.pad(x.operand, widths, mode, **how), expected, x.dtype, widths, x)


@pytest.mark.parametrize("name", ["tril", "triu"])
def test_triangles(name):
    for make in cases():
        x, k = make.of(make.shape(2)), make.pick([0, 0, 1, -1, 2, -20, 200])
        agree(getattr(weft, name)(x.operand, k), getattr(np, name)(x.values, k), x.dtype, k, x)


def test_take():
    for make in cases(80):
        x = make.of(make.shape(1, 4))
        axis = make.pick([None, make.axis(x.values.ndim), make.axis(x.values.ndim)])
        extent = x.values.size if axis is None else x.values.shape[axis]
        at = make.indices(make.shape(most=2) if extent else [0], extent)
        agree(weft.take(x.operand, at.operand, axis), np.take(x.values, at.values, axis), x.dtype, axis, x, at)


def test_take_along_axis():
    for make in cases(80):
        shape = make.shape(1)
        axis = make.axis(len(shape))
        first, second = ([make.pick([1, n, n, n]) for n in shape] for _ in range(2))
        x = make.of(with_extent(first, axis, shape[axis]))
        at = make.indices(with_extent(second, axis, make.pick([0, 1, 5, 20]) if shape[axis] else 0), shape[axis])
        expected = np.take_along_axis(x.values, at.values, axis)
        agree(weft.take_along_axis(x.operand, at.operand, axis), expected, x.dtype, axis, x, at)


def in_order(x, values):
    """As tensors whose sums round as weft's do, if they are taken in the same order."""
    dtype = torch.float32 if "float" in common(x, values) else torch.int64
    return [torch.tensor(each).to(dtype) for each in read_together(x, values)]


def test_scatter_add():
    for make in cases(80):
        x = make.of(shape := make.shape(1))
        axis = make.axis(len(shape))
        count = make.pick([0, 1, 5, 20]) if shape[axis] else 0
        places = with_extent([make.pick([n, n, n // 2]) for n in shape], axis, count)
        at, added = make.indices(places, shape[axis]), make.of([n + make.pick([0, 0, 1]) for n in places])
        start, values = in_order(x, added)
        expected = start.scatter_add(axis, torch.tensor(at.values % max(shape[axis], 1)), values)
        result = weft.scatter_add(x.operand, axis, at.operand, added.operand)
        agree(result, expected, arithmetic(x, added), axis, x, at, added)
    assert weft.scatter_add([0, 0, 0], 0, [2, 0, 2], 1).tolist() == [1, 0, 2]


def test_index_add():
    for make in cases(80):
        x = make.of(shape := make.shape(1))
        axis = make.axis(len(shape))
        at = make.indices([make.pick([0, 1, 5, 20]) if shape[axis] else 0], shape[axis])
        added = make.of(make.stretchable(with_extent(shape, axis, at.values.size)))
        expected, values = (each.numpy() for each in in_order(x, added))
        np.add.at(expected, (*[slice(None)] * (axis % len(shape)), at.values), values)
        result = weft.index_add(x.operand, axis, at.operand, added.operand)
        agree(result, expected, arithmetic(x, added), axis, x, at, added)


def random_key(make, shape):
    def bound():
        return make.pick([None, make.between(-6, 6), 10**20])

    key = [make.axis(n) if n and make.rng.random() < 0.3 else None for n in shape]
    key = [slice(bound(), bound(), make.pick([None, 1, 2, 5, -1, -3])) if at is None else at for at in key]
    begin = make.between(0, len(key))
    key = make.pick([key, key[:begin], [*key[:begin], ..., *key[make.between(begin, len(key)) :]]])
    if make.rng.random() < 0.3:
        key.insert(make.between(0, len(key)), None)
    return key[0] if len(key) == 1 else tuple(key)


def test_subscripts_read_and_write_as_numpys_do():
    for make in cases(200):
        x = make.of(make.shape(most=5))
        tensor, expected = Tensor(x.operand), x.values.copy()
        key = random_key(make, expected.shape)
        agree(tensor[key], expected[key], x.dtype, key, x)
        new = make.of(make.stretchable(np.shape(expected[key])), [x.dtype])
        tensor[key], expected[key] = new.operand, new.values
        agree(tensor, expected, x.dtype, key, x, new)


def test_indices_and_masks_as_subscripts():
    for make in cases():
        x = make.of(shape := make.shape(1, 4))
        tensor, expected = Tensor(x.operand), x.values.copy()
        at = make.indices([3, 2] if shape[0] else [0], shape[0])
        mask = make.of(shape[: make.between(0, len(shape))], ["bool"])
        agree(tensor[at.operand], expected[at.values], x.dtype, x, at)
        agree(tensor[mask.operand], expected[mask.values == 1], x.dtype, x, mask)
        tensor[mask.operand] = expected[mask.values == 1] = 1
        agree(tensor, expected, x.dtype, x, mask)


def test_the_sides_of_an_assignment_may_overlap():
    for dtype in (np.float32, np.int32, np.float16):
        expected = np.arange(400, dtype=dtype).reshape(20, 20)
        x = Tensor(expected)
        for each in (x, expected):
            each[1:] = each[:-1]
            each[...] = each.T
            each[::-1, 3] += each[0]
        assert x.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.reshape(4, 2), weft.ShapeError, r"\[2, 3\] and \[4, 2\] differ"),
        (lambda x: x.reshape(4, -1), weft.ShapeError, "no one extent"),
        (lambda x: x.reshape(-1, -1), weft.ShapeError, "negative"),
        (lambda x: x.transpose(0), weft.ShapeError, "each axis"),
        (lambda x: x.squeeze(0), weft.ShapeError, "one element"),
        (lambda x: weft.expand_dims(x, range(5)), weft.ShapeError, "at most 6"),
        (lambda x: weft.broadcast_to(x, 3), weft.ShapeError, "does not broadcast"),
        (lambda x: weft.concat([x, x.T]), weft.ShapeError, r"\[2, 3\] and \[3, 2\], but they may differ only"),
        (lambda x: weft.concat([]), weft.ShapeError, "nothing to join"),
        (lambda x: weft.stack([x, x[0]]), weft.ShapeError, "one shape"),
        (lambda x: weft.pad(x, -1), weft.ShapeError, "negative"),
        (lambda x: weft.pad(x, [1, 2, 3]), weft.ShapeError, "the widths are"),
        (lambda x: weft.pad(x, 1, "wrap"), ValueError, "constant, edge or reflect"),
        (lambda x: weft.pad(x, 1, constant_values=np.nan), ValueError, "int32 cannot hold"),
        (lambda x: weft.tril(x[0]), weft.ShapeError, "2 or more axes"),
        (lambda x: x.take([0, 3], 1), IndexError, r"take: the index 3 is outside axis 1 of \[2, 3\]"),
        (lambda x: x.take([0.5]), TypeError, "must be integers"),
        (lambda x: weft.take_along_axis(x, [[-4]], 1), IndexError, "the index -4"),
        (lambda x: weft.take_along_axis(x, [0], 1), weft.ShapeError, "one rank"),
        (lambda x: weft.scatter_add(x, 0, [[2]], 1), IndexError, "the index 2"),
        (lambda x: weft.scatter_add(x, 0, [[0] * 4], 1), weft.ShapeError, "no longer"),
        (lambda x: weft.index_add(x, 0, [2], 1), IndexError, "the index 2"),
        (lambda x: weft.index_add(x, 0, [0], x), weft.ShapeError, r"broadcast to \[1, 3\]"),
        (lambda x: x[2], IndexError, "outside axis 0"),
        (lambda x: x[0, 0, 0], IndexError, "at most 2"),
        (lambda x: x[[True]], IndexError, "the mask is"),
        (lambda x: x[:, [0]], TypeError, "take"),
        (lambda x: x[0.5], TypeError, "integer"),
        (lambda x: operator.setitem(x, 0, [1, 2]), weft.ShapeError, "cannot assign"),
        (lambda x: operator.setitem(x, [0], 1), TypeError, "index_add"),
    ],
)
def test_mistakes_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(Tensor(weft.int32, [2, 3]))
