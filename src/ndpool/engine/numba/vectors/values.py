"""Numbers and vectors of them, with the operations that take each lane by itself."""

from collections.abc import Callable, Sequence
from functools import partialmethod, wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

from llvmlite import ir

from ndpool.model.dtypes import ITEMSIZE

from .llvm import FLOAT_TYPES, MASK, builder, call, type_of

Number = Any  # a Value, or a Python number
F = TypeVar("F", bound=Callable[..., Any])


def _by_parts(operation: F) -> F:
    """For one that takes each lane by itself. See `Parted`."""

    @wraps(operation)
    def run(*arguments: Any, **options: Any) -> Any:
        parted = [split(own) if isinstance(own, Value) else [own] for own in arguments]
        if (count := max(map(len, parted))) == 1:
            return operation(*arguments, **options)
        return Parted([operation(*(own[i % len(own)] for own in parted), **options) for i in range(count)])

    return cast(F, run)


class Value:
    def __init__(self, llvm: Any, dtype: str) -> None:
        self.llvm, self.dtype = llvm, dtype
        self.lanes: int = getattr(llvm.type, "count", 1)
        self.is_float, self.is_signed = dtype in FLOAT_TYPES, dtype.startswith("int")

    @_by_parts
    def _arithmetic(self, for_integers: str, for_floats: str, other: Number, swap: bool = False) -> "Value":
        a, b = alike(other, self) if swap else alike(self, other)
        return Value(getattr(builder, for_floats if self.is_float else for_integers)(a.llvm, b.llvm), self.dtype)

    @_by_parts
    def _compare(self, operator: str, other: Number) -> "Value":
        a, b = alike(self, other)
        if self.is_float:
            compare = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        return Value(compare(operator, a.llvm, b.llvm), MASK)

    __add__ = __radd__ = partialmethod(_arithmetic, "add", "fadd")
    __mul__ = __rmul__ = partialmethod(_arithmetic, "mul", "fmul")
    __sub__, __rsub__ = (
        partialmethod(_arithmetic, "sub", "fsub"),
        partialmethod(_arithmetic, "sub", "fsub", swap=True),
    )
    __truediv__ = partialmethod(_arithmetic, "", "fdiv")
    __rtruediv__ = partialmethod(_arithmetic, "", "fdiv", swap=True)
    # Only for numbers that are not negative.
    __floordiv__ = partialmethod(_arithmetic, "udiv", "")
    __rfloordiv__ = partialmethod(_arithmetic, "udiv", "", swap=True)
    __mod__ = partialmethod(_arithmetic, "urem", "")
    __and__ = __rand__ = partialmethod(_arithmetic, "and_", "")
    __or__ = __ror__ = partialmethod(_arithmetic, "or_", "")
    __xor__ = partialmethod(_arithmetic, "xor", "")
    __lshift__ = partialmethod(_arithmetic, "shl", "")
    __rshift__ = partialmethod(_arithmetic, "lshr", "")
    __lt__, __le__ = partialmethod(_compare, "<"), partialmethod(_compare, "<=")
    __gt__, __ge__ = partialmethod(_compare, ">"), partialmethod(_compare, ">=")
    __eq__, __ne__ = partialmethod(_compare, "=="), partialmethod(_compare, "!=")  # type: ignore[assignment]

    @_by_parts
    def __invert__(self) -> "Value":
        return Value(builder.not_(self.llvm), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use when() or select()")

    @_by_parts
    def to(self, dtype: str) -> "Value":
        """Rounds to the nearest float, or cuts to an integer. A mask becomes zero or all ones."""
        if dtype == self.dtype:
            return self
        if self.is_float and "int" in dtype:
            cut = builder.fptosi if dtype.startswith("int") else builder.fptoui
            return Value(cut(self.llvm, type_of(dtype, self.lanes)), dtype)
        pair = {dtype, self.dtype}
        if "bfloat16" in pair or ("float16" in pair and not (builder.converts_float16 and "float32" in pair)):
            return _through_float32(self, dtype)
        if dtype not in FLOAT_TYPES and self.dtype != MASK and ITEMSIZE[dtype] == ITEMSIZE[self.dtype]:
            return Value(self.llvm, dtype)
        wider = self.dtype == MASK or ITEMSIZE[dtype] > ITEMSIZE[self.dtype]
        if dtype in FLOAT_TYPES:
            name = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp" if self.is_signed else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if self.is_signed or self.dtype == MASK else "zext"
        return Value(getattr(builder, name)(self.llvm, type_of(dtype, self.lanes)), dtype)

    @_by_parts
    def bits_as(self, dtype: str) -> "Value":
        return Value(builder.bitcast(self.llvm, type_of(dtype, self.lanes)), dtype)

    def pick(self, lanes: Sequence[int]) -> "Value":
        """The vector made of these lanes."""
        source = self.llvm
        if self.lanes == 1 and len(lanes) == 1:
            return self
        if self.lanes == 1:
            source = builder.insert_element(ir.VectorType(source.type, 1)(ir.Undefined), source, type_of("int32")(0))
        if len(lanes) == 1:
            return Value(builder.extract_element(source, type_of("int32")(lanes[0])), self.dtype)
        return Value(builder.shuffle_vector(source, source, constant(lanes, "int32").llvm), self.dtype)

    def in_words(self, dtype: str) -> "Value":
        """The same bits, in fewer and wider lanes. The first of those that share one is its lowest."""
        lanes = self.lanes * ITEMSIZE[self.dtype] // ITEMSIZE[dtype]
        return Value(builder.bitcast(self.llvm, type_of(dtype, lanes)), dtype)

    def any(self) -> "Value":
        """Whether a mask has a lane set."""
        bits = builder.bitcast(self.llvm, ir.IntType(self.lanes))
        return Value(builder.icmp_unsigned("!=", bits, bits.type(0)), MASK)

    def upper_product(self, other: "Value") -> "Value":
        """Of two 64-bit numbers, taken as unsigned: the half that `*` drops."""
        wide = ir.VectorType(ir.IntType(128), self.lanes) if self.lanes > 1 else ir.IntType(128)
        product = builder.mul(*(builder.zext(factor.llvm, wide) for factor in alike(self, other)))
        return Value(builder.trunc(builder.lshr(product, wide(64)), self.llvm.type), self.dtype)

    def ones(self) -> "Value":
        """How many bits of an integer are set."""
        return Value(builder.ctpop(self.llvm), self.dtype)

    def trailing_zeros(self) -> "Value":
        return Value(builder.cttz(self.llvm, ir.IntType(1)(0)), self.dtype)

    def first_true(self) -> "Value":
        """The number of the first lane of a mask that is set, or else the number of lanes."""
        bits = builder.zext(builder.bitcast(self.llvm, ir.IntType(self.lanes)), ir.IntType(128))
        found = builder.cttz(builder.or_(bits, bits.type(1 << self.lanes)), ir.IntType(1)(1))
        return Value(builder.trunc(found, type_of("int64")), "int64")


class Parted(Value):
    """A vector held in parts whose lengths are powers of two. LLVM takes any other from block to block lane by lane."""

    def __init__(self, parts: Sequence[Value]) -> None:
        self.parts, self.lanes = list(parts), sum(part.lanes for part in parts)
        self.dtype, self.is_float, self.is_signed = parts[0].dtype, parts[0].is_float, parts[0].is_signed

    @property
    def llvm(self) -> Any:
        return joined(self.parts).llvm


class Fixed(Value):
    """An int64 that is the same throughout a run. It divides by multiplying, which is up to ten times quicker."""

    def __init__(self, value: Value) -> None:
        super().__init__(value.llvm, value.dtype)
        self.inverse = -1 // larger(value, 1)  # 2 ** 64 times as large

    def __rfloordiv__(self, number: Number) -> Value:
        number = alike(number, self)[0]
        low = number.upper_product(self.inverse)  # by at most one
        return low + select((number - low * self).to("uint64") >= self.to("uint64"), 1, 0)

    def __rmod__(self, number: Number) -> Value:
        return number - self.__rfloordiv__(number) * self


# float32's fraction is this many bits longer than float16's, and its exponent's bias this much larger.
_EXTRA_BITS, _EXTRA_BIAS = 13, 112
_SIGN_16, _INFINITY_16, _NAN_16, _INFINITY_32 = 0x8000, 0x7C00, 0x7FFF, 0x7F800000


def _through_float32(value: Value, dtype: str) -> Value:
    """To or from a 16-bit float. Without an instruction for it, LLVM would call a library that is not linked."""
    if "float32" not in (value.dtype, dtype):
        return (_rounded_to_odd(value) if value.dtype == "float64" else value).to("float32").to(dtype)
    bits = value.bits_as("uint32") if value.dtype == "float32" else value.bits_as("uint16").to("uint32")
    if value.dtype == "bfloat16":
        return (bits << 16).bits_as("float32")
    if value.dtype == "float16":
        shifted = (bits & (_SIGN_16 - 1)) << _EXTRA_BITS
        finite = (shifted.bits_as("float32") * 2.0**_EXTRA_BIAS).bits_as("uint32")
        size = select((bits & _INFINITY_16) == _INFINITY_16, shifted | _INFINITY_32, finite)
        return (size | ((bits & _SIGN_16) << 16)).bits_as("float32")
    if dtype == "bfloat16":
        rounded = _shift_to_even(bits, 16)
    else:
        size = smaller(math("fabs", value), 65536.0)
        normal = _shift_to_even(size.bits_as("uint32") - (_EXTRA_BIAS << 23), _EXTRA_BITS)
        subnormal = (size + 0.5).bits_as("uint32") & 0x7FF  # the sum's last place is float16's smallest value
        rounded = select(size < 2.0**-14, subnormal, normal) | ((bits >> 16) & _SIGN_16)
    return select(is_nan(value), _NAN_16, rounded).to("uint16").bits_as(dtype)


def _rounded_to_odd(value: Value) -> Value:
    """Keeps two bits more than float16, the last set if any is dropped. So float32 holds it, and makes no false tie."""
    bits, dropped = value.bits_as("int64"), 2**40 - 1
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).bits_as("float64")


def _shift_to_even(bits: Value, places: int) -> Value:
    return (bits + (2 ** (places - 1) - 1) + ((bits >> places) & 1)) >> places


def constant(numbers: Any, dtype: str = "int64") -> Value:
    """One number, or one per lane."""
    items = [
        (float if dtype in FLOAT_TYPES else int)(n) for n in (numbers if hasattr(numbers, "__len__") else [numbers])
    ]
    return Value(type_of(dtype, len(items))(items if len(items) > 1 else items[0]), dtype)


def splat(number: Number, dtype: str, lanes: int = 1) -> Value:
    value = number.to(dtype) if isinstance(number, Value) else constant(number, dtype)
    assert 1 in (value.lanes, lanes) or value.lanes == lanes, (value.lanes, lanes)
    return value.pick([0] * lanes) if value.lanes == 1 else value


def alike(*numbers: Number, lanes: int = 1) -> list[Value]:
    values = [number for number in numbers if isinstance(number, Value)]
    dtype = values[0].dtype if values else "int64"
    assert all(value.dtype == dtype for value in values), [value.dtype for value in values]
    return [splat(number, dtype, max([lanes] + [value.lanes for value in values])) for number in numbers]


def select(condition: Value | bool, yes: Number, no: Number) -> Number:
    if not isinstance(condition, Value):
        return yes if condition else no
    return _select(condition, yes, no)


@_by_parts
def _select(condition: Value, yes: Number, no: Number) -> Value:
    yes, no = alike(yes, no, lanes=condition.lanes)
    return Value(builder.select(condition.llvm, yes.llvm, no.llvm), yes.dtype)


def smaller(a: Number, b: Number) -> Number:
    """b, if they are equal or one is NaN. That is what x86 does in one instruction."""
    return select(a < b, a, b)


def larger(a: Number, b: Number) -> Number:
    return select(a > b, a, b)


def divide_up(a: Number, b: Number) -> Number:
    return (a + (b - 1)) // b


def is_nan(value: Value) -> Value:
    return value != value


@_by_parts
def math(name: str, *numbers: Number) -> Value:
    """LLVM's fabs, sqrt, floor, rint, fma or fmuladd."""
    values = alike(*numbers)
    kind, suffix = values[0].llvm.type, f"v{values[0].lanes}" * (values[0].lanes > 1) + f"f{values[0].dtype[5:]}"
    return Value(call(f"llvm.{name}.{suffix}", kind, [value.llvm for value in values]), values[0].dtype)


def joined(parts: Sequence[Value]) -> Value:
    """One after the other."""
    if not parts[1:]:
        return parts[0]
    sources = [(number, lane) for number, part in enumerate(parts) for lane in range(part.lanes)]
    result = splat(0, parts[0].dtype, len(sources))
    for p, part in enumerate(parts):
        is_own = constant([number == p for number, _ in sources], MASK)
        own = part.pick([lane if number == p else 0 for number, lane in sources])
        result = Value(builder.select(is_own.llvm, own.llvm, result.llvm), result.dtype)
    return result


def split(value: Value) -> list[Value]:
    """The parts of a `Parted`."""
    if isinstance(value, Parted):
        return value.parts
    lanes = value.lanes
    if lanes % 2 or lanes.bit_count() == 1:
        return [value]
    ends = sorted({lanes >> bit << bit for bit in range(lanes.bit_length() + 1)})
    return [value.pick(range(*pair)) for pair in pairwise(ends)]
