"""The real operations in one NumPy or `keras.ops` call, from the shapes and types that it was called with.

An addition, multiplication, division, comparison or elementary function of a real number costs 1, whether integer
or floating-point. Factorisations cost what Golub and Van Loan's Matrix Computations gives, four times over if complex.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Price = Callable[[Sequence[Any], Any], float]


def _shape(x: Any) -> tuple[int, ...]:
    return tuple(getattr(x, "shape", ()))


def _size(x: Any) -> int:
    return sum(map(_size, x)) if isinstance(x, list | tuple) else math.prod(_shape(x))


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or "complex" in str(getattr(x, "dtype", ""))


def _parts(x: Any) -> int:
    return 2 if _is_complex(x) else 1


def _multiply_add(operands: Sequence[Any]) -> int:
    """2 for real factors, 4 for a real and a complex one, and 8 for complex ones."""
    return 2 << min(2, sum(map(_is_complex, operands)))


def _each(real: float, complex_: float) -> Price:
    """So much for each entry of the result."""
    return lambda args, result: _size(result) * (complex_ if any(map(_is_complex, args)) else real)


def _over_input(real: float, complex_: float) -> Price:
    return lambda args, _: _size(args[0]) * (complex_ if _is_complex(args[0]) else real)


def _product(args: Sequence[Any], result: Any) -> float:
    return _size(result) * (1, 2, 6)[sum(map(_is_complex, args[:2]))]


def _quotient(args: Sequence[Any], result: Any) -> float:
    return _size(result) * (11 if _is_complex(args[1]) else _parts(args[0]))


def _matmul(args: Sequence[Any], result: Any) -> float:
    return _size(result) * (_shape(args[0]) or (1,))[-1] * _multiply_add(args[:2])


def _tensordot(args: Sequence[Any], result: Any) -> float:
    return math.sqrt(_size(args[0]) * _size(args[1]) * _size(result)) * _multiply_add(args[:2])


def _einsum(args: Sequence[Any], _: Any) -> float:
    """One pass over every index, as if the contraction's order were not optimised."""
    terms, sizes = args[0].replace(" ", "").partition("->")[0].split(","), dict[str | int, int]()
    for term, operand in zip(terms, args[1:], strict=False):
        before, _, after = term.partition("...")
        shape = _shape(operand)
        labels = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 1))
    per_entry = (len(terms) - 1) * _multiply_add(args[1 : 1 + len(terms)]) or _parts(args[1])
    return math.prod(sizes.values()) * per_entry


def _matrices(cost: Callable[[int, int], float]) -> Price:
    """`cost(longer side, shorter side)` for each matrix of the first argument."""

    def price(args: Sequence[Any], _: Any) -> float:
        *batch, rows, columns = _shape(args[0])
        return math.prod(batch) * cost(max(rows, columns), min(rows, columns)) * _parts(args[0]) ** 2

    return price


def _solve(args: Sequence[Any], result: Any) -> float:
    return _matrices(lambda n, _: 2 / 3 * n**3)(args, result) + _matmul(args, result)


def _convolution(kernel_axes: slice) -> Price:
    return lambda args, result: 2 * _size(result) * math.prod(_shape(args[1])[kernel_axes])


def _fft(name: str, args: Sequence[Any], keywords: dict[str, Any], result: Any) -> float:
    """5·N·log2(N) for a complex transform of length N, and half of that for a real one."""
    signal = args[0] if name.startswith("rfft") else result
    shape = _shape(signal[0] if isinstance(signal, tuple) else signal)
    if name.endswith(("2", "n")):
        axes = keywords.get("axes") or ((-2, -1) if name.endswith("2") else range(len(shape)))
    else:
        axes = (keywords.get("axis", args[2] if len(args) > 2 else -1),)
    return (2.5 if "r" in name else 5) * math.prod(shape) * math.log2(math.prod(shape[axis] for axis in axes))


def _sort(args: Sequence[Any], _: Any) -> float:
    return _size(args[0]) * math.log2(max(2, (_shape(args[0]) or (1,))[-1]))


_COMPARISONS = "lt le gt ge eq ne less less_equal greater greater_equal equal not_equal maximum minimum"
_ON_INTEGERS = (
    "floordiv ifloordiv floor_divide mod imod remainder divmod lshift rshift ilshift irshift left_shift right_shift "
    "and_ or_ xor iand ior ixor bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_not comb"
)
_ELEMENTARY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan tanh arctan arctan2 angle erf pow ipow power "
    "round rint floor ceil trunc sign reciprocal relu isfinite isnan signbit copysign ldexp frexp "
    "fftfreq hanning hamming"
)
_PRICES: dict[str, Price] = {
    name: price
    for names, price in {
        "add iadd sub isub subtract bias_add diff": _each(1, 2),
        "mul imul multiply outer kron": _product,
        "truediv itruediv divide true_divide": _quotient,
        f"{_COMPARISONS} {_ON_INTEGERS} {_ELEMENTARY}": _each(1, 2),
        "abs absolute": _each(1, 4),
        "square": _each(1, 6),
        "clip leaky_relu batch_normalization": _each(2, 4),
        "sigmoid softplus softmax log_softmax elu silu hypot logaddexp interp": _each(4, 4),
        "gelu": _each(8, 8),
        "sum fsum mean cumsum max min amax amin argmax argmin any all count_nonzero bincount partition argpartition "
        "max_pool average_pool reduce accumulate reduceat": _over_input(1, 2),
        "prod cumprod": _over_input(1, 6),
        "norm": _over_input(2, 4),
        "var std moments logsumexp": _over_input(4, 7),
        "sort argsort lexsort unique median top_k": _sort,
        "searchsorted": lambda args, result: _size(result) * math.log2(max(2, _size(args[0]))),
        "digitize": lambda args, result: _size(result) * math.log2(max(2, _size(args[1]))),
        "matmul imatmul dot vecdot inner matvec": _matmul,
        "tensordot": _tensordot,
        "einsum": _einsum,
        "conv": _convolution(slice(-1)),
        "depthwise_conv": _convolution(slice(-2)),
        "solve": _solve,
        "solve_triangular": lambda args, result: _matmul(args, result) / 2,
        "inv": _matrices(lambda n, _: 2 * n**3),
        "cholesky": _matrices(lambda n, _: n**3 / 3),
        "det slogdet": _matrices(lambda n, _: 2 / 3 * n**3),
        "eigh": _matrices(lambda n, _: 9 * n**3),
        "eigvalsh": _matrices(lambda n, _: 4 / 3 * n**3),
        "qr": _matrices(lambda m, n: 4 * m * n**2 - 4 / 3 * n**3),
        "svd": _matrices(lambda m, n: min(14 * m * n**2 + 8 * n**3, 6 * m * n**2 + 20 * n**3)),
    }.items()
    for name in names.split()
}

# These move, select, convert or describe numbers without computing any.
_FREE = re.compile(
    r"(as|convert_to_|view_as_|broadcast_|expand_|atleast_|is|stop_|standardize_|(un)?pack|(un)?ravel|put|copy|"
    r"(zero|one|empt|ful)|u?int|float|complex|bool|take|diag|tri[lu]|flip|to(list|bytes)|from|result_|.*stack|.*split).*"
    r"|array|arange|linspace|eye|identity|indices|meshgrid|ix_|reshape|resize|flatten|squeeze|transpose|swapaxes|"
    r"moveaxis|concatenate|append|delete|insert|repeat|tile|roll|pad|fill|where|select|choose|nonzero|flatnonzero|"
    r"real|imag|conj|conjugate|negative|cast|view|item|numpy|shape|ndim|size|slice|linear|errstate|[fi]info|dtype|"
    r"i?fftshift|sliding_window_view|setflags"
)


def price(name: str, args: Sequence[Any], keywords: dict[str, Any], result: Any) -> float | None:
    """The operations in one call of the function or operator `name`, or None if they are not known."""
    if re.fullmatch(r"i?r?fft[2n]?", name):
        return _fft(name, args, keywords, result)
    if name in _PRICES:
        return _PRICES[name]((*args, *(value for key, value in keywords.items() if key != "out")), result)
    return 0 if _FREE.fullmatch(name) else None


def is_number(x: Any) -> bool:
    """Whether an operator's result came from arithmetic, and not from joining lists or strings."""
    return isinstance(x, int | float | complex | np.generic) or hasattr(x, "dtype")
