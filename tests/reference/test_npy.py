"""load_npy reads what NumPy saves, with no silent loss, and NumPy reads what save_npy writes."""

import subprocess

import numpy as np
import pytest

DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i8": np.int8, "bool": np.bool_}


@pytest.fixture
def through_weft(bin_dir, tmp_path):
    """The array as weft loads and saves it, or else weft's message."""

    def run(array, dtype, version=None):
        with (tmp_path / "in.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        rank = "0" if array.ndim == 0 else "3"
        command = [bin_dir / "npy_driver", dtype, rank, tmp_path / "in.npy", tmp_path / "out.npy"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode in (0, 2), done.stderr
        return done.stderr.strip().removeprefix(f"{tmp_path}/") if done.returncode else np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize("stored", ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_every_number_loads_in_any_order_and_version(through_weft, stored):
    rng = np.random.default_rng(1)
    for i, (name, dtype) in enumerate(DTYPES.items()):
        whole = rng.integers(-128 * (stored[0] in "if" and name != "bool"), 2 if name == "bool" else 128, (2, 3, 4))
        for endian, order in ("<C", ">F"):
            array = np.asarray(whole.astype(endian + stored), order=order)
            np.testing.assert_array_equal(through_weft(array, name, (1 + i % 3, 0)), array.astype(dtype), strict=True)
    for array in (np.array(1, stored), np.zeros((2, 0, 3), stored)):
        np.testing.assert_array_equal(through_weft(array, "f32"), array.astype(np.float32), strict=True)


@pytest.mark.parametrize("name", ["f32", "f16"])
def test_floats_round_as_in_numpy(through_weft, name):
    special = [np.nan, np.inf, -np.inf, 1e-300, 65519.999, 1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40]
    array = np.concatenate([np.random.default_rng(2).normal(size=999), special]).reshape(1, 1, -1)
    np.testing.assert_array_equal(through_weft(array, name), array.astype(DTYPES[name]), strict=True)


@pytest.mark.parametrize(
    ("value", "name", "text"),
    [
        (np.int64(2**31), "i32", "i64 2147483648"),
        (np.int64(2**24 + 1), "f32", "i64 16777217"),
        (np.int64(2**63 - 1), "f32", "i64 9223372036854775807"),
        (np.uint64(2**64 - 1), "i8", "u64 18446744073709551615"),
        (np.int32(-70000), "f16", "i32 -70000"),
        (np.uint8(128), "i8", "u8 128"),
        (np.int8(2), "bool", "i8 2"),
        (np.float32(0.5), "i32", "f32 0.5"),
        (np.float32(2**31), "i32", "f32 2147483648"),
        (np.float64(np.nan), "i32", "f64 nan"),
        (np.float64(1e39), "f32", "f64 1e+39"),
        (np.float32(65520), "f16", "f32 65520"),
    ],
)
def test_a_value_that_does_not_fit_is_named(through_weft, value, name, text):
    array = np.zeros((2, 3, 4), value.dtype, order="F")
    array[1, 0, 2] = value
    assert through_weft(array, name) == f"in.npy: element [1, 0, 2] is the {text}, which {name} cannot hold"


@pytest.mark.parametrize("dtype", ["<c8", "<U3", "O", "<M8[s]", [("a", "<f4")]])
def test_what_is_not_a_number_is_refused(through_weft, dtype):
    assert through_weft(np.zeros((1, 1, 2), dtype), "f32").startswith("in.npy: descr is ")
