"""Arithmetic on sizes."""


def round_up(size: int, unit: int) -> int:
    """To a whole number of units."""
    return (size + unit - 1) // unit * unit
