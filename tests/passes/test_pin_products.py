import pytest

from kernel_lab.passes.kernel.pin_products import pin_products


@pytest.mark.parametrize(
    "lines, is_pinned",
    [
        (["p = {}", "y[b] = (p - 1.0) / p"], True),
        (["p = {}", "q = -p", "y[b] = (q - 1.0) / q"], True),
        (["p = {}", "for i in range(3):", "    y[b] = y[b] + p"], True),
        (["p = {}", "y[b] = p - 1.0"], False),
        (["y[b] = {} + y[b]"], False),
    ],
    ids=["twice", "through a copy", "in a loop", "once", "in place"],
)
def test_only_a_product_with_several_uses_is_pinned(apply, lines, is_pinned):
    body = "\n    ".join(["for b in T.grid(n, threads=1):", *lines])
    product = "(x[b] + 1.0) * 3.0"
    after = f"T.rounded({product})" if is_pinned else product
    apply(pin_products, body.format(product), body.format(after))
