"""The element types, by NumPy's names."""

FLOATS = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
ITEMSIZE = FLOATS | {"bool": 1} | {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}
DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}  # binary ones
LOWEST_FINITE = {
    "float16": -65504.0,
    "bfloat16": -(2 - 2**-7) * 2.0**127,
    "float32": -(2 - 2**-23) * 2.0**127,
    "float64": -(2 - 2**-52) * 2.0**1023,
}
# A float32 sum drifts as it grows; one with more terms than this is made in float64.
FLOAT32_TERMS = 256


def float_for(dtype: str) -> str:
    """The type of averages, norms and gradients: for an integer, the narrowest float from float32 that holds it."""
    return dtype if dtype in FLOATS else "float32" if ITEMSIZE[dtype] <= 2 else "float64"


def scale_dtype(dtype: str) -> str:
    """Of what a variance's gradient keeps for each window beside its mean, which needs float64 whatever the cells."""
    return "float32" if dtype == "float16" else "float64"


def integer_range(dtype: str) -> tuple[int, int]:
    values = 2 if dtype == "bool" else 2 ** (8 * ITEMSIZE[dtype])
    return (-values // 2, values // 2 - 1) if dtype.startswith("int") else (0, values - 1)


def tap_bytes(taps: int) -> int:
    """The narrowest type that numbers all taps and has its largest value left for "none"."""
    return 1 if taps < 2**8 else 2 if taps < 2**16 else 4 if taps < 2**32 else 8
