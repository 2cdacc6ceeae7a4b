"""Rounding of whole numbers."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def power_of_two(n: int) -> int:
    """The smallest that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def largest_divisor(n: int, at_most: int) -> int:
    return max(d for d in range(1, max(at_most, 1) + 1) if n % d == 0)
