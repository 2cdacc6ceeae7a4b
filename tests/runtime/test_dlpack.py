import numpy as np
import pytest
from helpers import bfloat16, floats

import kernel_lab as kl
from kernel_lab.runtime import dlpack


class Foreign:
    """Another library's array, which only DLPack can read."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        if self.array.dtype != bfloat16:
            return self.array.__dlpack__()
        capsule = self.array.view("uint16").__dlpack__()
        dlpack._contents(capsule, b"dltensor").contents.code = 4
        return capsule


@pytest.mark.parametrize("dtype", ["float32", "float16", bfloat16])
def test_a_librarys_result_is_judged_by_its_values(dtype):
    x = floats(6, 4, dtype=dtype)
    contenders = {"right": lambda x: Foreign((-x).T), "wrong": lambda x: Foreign(x.T)}
    results = kl.compare(contenders, x, expected=lambda x: -x.T)
    assert [row.status for row in results.rows] == ["ok", "wrong"]
    np.testing.assert_array_equal(dlpack.to_host(Foreign(x)), x, strict=True)
