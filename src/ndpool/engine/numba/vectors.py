"""The language that the CPU kernels are written in: Python that writes vector code as it runs.

A `Value` is a number, or several lanes of numbers, that exists only when the kernel runs. Its
operators, `loop` and `when` emit LLVM instructions. Plain Python numbers, `for` and `if` are resolved
at compile time. Vectors are explicit because an auto-vectoriser gives up on the rules for NaN and
ties; LLVM still fits them to the CPU at hand. docs/architecture.md has a worked example.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod, wraps
from itertools import pairwise
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils

from ndpool.model.dtypes import ITEMSIZE

Number = Any  # a Value, or a Python number
F = TypeVar("F", bound=Callable[..., Any])
MASK = "mask"  # the dtype of comparisons
_FLOAT_TYPES = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}

_builder: Any = None  # numba compiles one function at a time
_converts_float16 = _fuses = True


@contextmanager
def writing_into(builder: Any, triple: str, features: str) -> Iterator[None]:
    global _builder, _converts_float16, _fuses
    _builder = builder
    _converts_float16, _fuses = (not triple.startswith("x86") or name in features for name in ("+f16c", "+fma"))
    try:
        yield
    finally:
        _builder = None


def fuses() -> bool:
    """Whether the CPU multiplies and adds with one rounding."""
    return _fuses


def _type(dtype: str, lanes: int = 1) -> Any:
    element = _FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype == MASK else 8 * ITEMSIZE[dtype])
    return ir.VectorType(element, lanes) if lanes > 1 else element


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
        self.is_float, self.is_signed = dtype in _FLOAT_TYPES, dtype.startswith("int")

    @_by_parts
    def _arithmetic(self, for_integers: str, for_floats: str, other: Number, swap: bool = False) -> "Value":
        a, b = _alike(other, self) if swap else _alike(self, other)
        return Value(getattr(_builder, for_floats if self.is_float else for_integers)(a.llvm, b.llvm), self.dtype)

    @_by_parts
    def _compare(self, operator: str, other: Number) -> "Value":
        a, b = _alike(self, other)
        if self.is_float:
            compare = _builder.fcmp_unordered if operator == "!=" else _builder.fcmp_ordered
        else:
            compare = _builder.icmp_signed if self.is_signed else _builder.icmp_unsigned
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
        return Value(_builder.not_(self.llvm), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use when() or select()")

    @_by_parts
    def to(self, dtype: str) -> "Value":
        """Rounds to the nearest float, or cuts to an integer. A mask becomes zero or all ones."""
        if dtype == self.dtype:
            return self
        if self.is_float and "int" in dtype:
            cut = _builder.fptosi if dtype.startswith("int") else _builder.fptoui
            return Value(cut(self.llvm, _type(dtype, self.lanes)), dtype)
        pair = {dtype, self.dtype}
        if "bfloat16" in pair or ("float16" in pair and not (_converts_float16 and "float32" in pair)):
            return _through_float32(self, dtype)
        if dtype not in _FLOAT_TYPES and self.dtype != MASK and ITEMSIZE[dtype] == ITEMSIZE[self.dtype]:
            return Value(self.llvm, dtype)
        wider = self.dtype == MASK or ITEMSIZE[dtype] > ITEMSIZE[self.dtype]
        if dtype in _FLOAT_TYPES:
            name = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp" if self.is_signed else "uitofp"
        else:
            name = "trunc" if not wider else "sext" if self.is_signed or self.dtype == MASK else "zext"
        return Value(getattr(_builder, name)(self.llvm, _type(dtype, self.lanes)), dtype)

    @_by_parts
    def bits_as(self, dtype: str) -> "Value":
        return Value(_builder.bitcast(self.llvm, _type(dtype, self.lanes)), dtype)

    def pick(self, lanes: Sequence[int]) -> "Value":
        """The vector made of these lanes."""
        source = self.llvm
        if self.lanes == 1 and len(lanes) == 1:
            return self
        if self.lanes == 1:
            source = _builder.insert_element(ir.VectorType(source.type, 1)(ir.Undefined), source, _type("int32")(0))
        if len(lanes) == 1:
            return Value(_builder.extract_element(source, _type("int32")(lanes[0])), self.dtype)
        return Value(_builder.shuffle_vector(source, source, constant(lanes, "int32").llvm), self.dtype)

    def in_words(self, dtype: str) -> "Value":
        """The same bits, in fewer and wider lanes. The first of those that share one is its lowest."""
        lanes = self.lanes * ITEMSIZE[self.dtype] // ITEMSIZE[dtype]
        return Value(_builder.bitcast(self.llvm, _type(dtype, lanes)), dtype)

    def any(self) -> "Value":
        """Whether a mask has a lane set."""
        bits = _builder.bitcast(self.llvm, ir.IntType(self.lanes))
        return Value(_builder.icmp_unsigned("!=", bits, bits.type(0)), MASK)

    def upper_product(self, other: "Value") -> "Value":
        """Of two 64-bit numbers, taken as unsigned: the half that `*` drops."""
        wide = ir.VectorType(ir.IntType(128), self.lanes) if self.lanes > 1 else ir.IntType(128)
        product = _builder.mul(*(_builder.zext(factor.llvm, wide) for factor in _alike(self, other)))
        return Value(_builder.trunc(_builder.lshr(product, wide(64)), self.llvm.type), self.dtype)

    def ones(self) -> "Value":
        """How many bits of an integer are set."""
        return Value(_builder.ctpop(self.llvm), self.dtype)

    def trailing_zeros(self) -> "Value":
        return Value(_builder.cttz(self.llvm, ir.IntType(1)(0)), self.dtype)

    def first_true(self) -> "Value":
        """The number of the first lane of a mask that is set, or else the number of lanes."""
        bits = _builder.zext(_builder.bitcast(self.llvm, ir.IntType(self.lanes)), ir.IntType(128))
        found = _builder.cttz(_builder.or_(bits, bits.type(1 << self.lanes)), ir.IntType(1)(1))
        return Value(_builder.trunc(found, _type("int64")), "int64")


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
        number = _alike(number, self)[0]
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
        (float if dtype in _FLOAT_TYPES else int)(n) for n in (numbers if hasattr(numbers, "__len__") else [numbers])
    ]
    return Value(_type(dtype, len(items))(items if len(items) > 1 else items[0]), dtype)


def splat(number: Number, dtype: str, lanes: int = 1) -> Value:
    value = number.to(dtype) if isinstance(number, Value) else constant(number, dtype)
    assert 1 in (value.lanes, lanes) or value.lanes == lanes, (value.lanes, lanes)
    return value.pick([0] * lanes) if value.lanes == 1 else value


def _alike(*numbers: Number, lanes: int = 1) -> list[Value]:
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
    yes, no = _alike(yes, no, lanes=condition.lanes)
    return Value(_builder.select(condition.llvm, yes.llvm, no.llvm), yes.dtype)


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
    values = _alike(*numbers)
    kind, suffix = values[0].llvm.type, f"v{values[0].lanes}" * (values[0].lanes > 1) + f"f{values[0].dtype[5:]}"
    return Value(_call(f"llvm.{name}.{suffix}", kind, [value.llvm for value in values]), values[0].dtype)


def _call(name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return _builder.call(cgutils.get_or_insert_function(_builder.module, signature, name), arguments)


def interleave(parts: Sequence[Value]) -> Value:
    """Lane 0 of each part, then lane 1 of each, and so on."""
    return _blended(parts, [divmod(lane, len(parts))[::-1] for lane in range(parts[0].lanes * len(parts))])


def moved(value: Value, places: int, filler: Value) -> Value:
    """Each lane takes the one so many places further on, or if there is none its lane of the filler."""
    size = value.lanes
    lanes = [lane + places if 0 <= lane + places < size else size + lane for lane in range(size)]
    return Value(_builder.shuffle_vector(value.llvm, filler.llvm, constant(lanes, "int32").llvm), value.dtype)


def joined(parts: Sequence[Value]) -> Value:
    """One after the other."""
    sources = [(number, lane) for number, part in enumerate(parts) for lane in range(part.lanes)]
    return _blended(parts, sources) if parts[1:] else parts[0]


def _blended(parts: Sequence[Value], sources: Sequence[tuple[int, int]]) -> Value:
    """Each source is the number of a part and of its lane."""
    result = splat(0, parts[0].dtype, len(sources))
    for p, part in enumerate(parts):
        is_own = constant([number == p for number, _ in sources], MASK)
        own = part.pick([lane if number == p else 0 for number, lane in sources])
        result = Value(_builder.select(is_own.llvm, own.llvm, result.llvm), result.dtype)
    return result


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Of eight vectors of eight lanes, or between one vector and its lanes."""
    if len(rows) == 1:
        return [rows[0].pick([lane]) for lane in range(rows[0].lanes)]
    if rows[0].lanes == 1:
        return [interleave(rows)]
    rows = list(rows)
    if ITEMSIZE[rows[0].dtype] <= 2:  # zipping such short vectors takes one instruction
        zips = [constant([half + lane // 2 + lane % 2 * 8 for lane in range(8)], "int32").llvm for half in (0, 4)]
        for _ in range(3):
            pairs = [(rows[row].llvm, rows[row + 4].llvm) for row in range(4)]
            rows = [Value(_builder.shuffle_vector(*pair, lanes), rows[0].dtype) for pair in pairs for lanes in zips]
        return rows
    # Each round swaps one bit of the row's number with the same bit of the lane's.
    for bit in (1, 2, 4):
        for low in (row for row in range(8) if not row & bit):
            pair = rows[low].llvm, rows[low + bit].llvm
            for row, half in ((low, 0), (low + bit, bit)):
                lanes = [(lane & ~bit | half) + (8 if lane & bit else 0) for lane in range(8)]
                rows[row] = Value(_builder.shuffle_vector(*pair, constant(lanes, "int32").llvm), rows[row].dtype)
    return rows


class Pointer:
    """A flat array. Offsets count elements, and nothing is assumed about a vector's alignment."""

    def __init__(self, address: Value, dtype: str) -> None:
        self.address, self.dtype = address, dtype

    def _pointer(self, offset: Number, lanes: int = 1) -> Any:
        start = _builder.inttoptr(self.address.llvm, _type(self.dtype).as_pointer())
        return _builder.bitcast(
            _builder.gep(start, [splat(offset, "int64").llvm]), _type(self.dtype, lanes).as_pointer()
        )

    def at(self, offset: Number) -> "Pointer":
        return Pointer(self.address + offset * ITEMSIZE[self.dtype], self.dtype)

    def load(self, offset: Number, lanes: int = 1) -> Value:
        loaded = _builder.load(self._pointer(offset, lanes), align=1)
        # Any byte but zero is true.
        return smaller(Value(loaded, "uint8"), 1) if self.dtype == "bool" else Value(loaded, self.dtype)

    def gather(self, offsets: Sequence[Number]) -> Value:
        loaded = [self.load(offset) for offset in offsets]
        result = _type(self.dtype, len(offsets))(ir.Undefined)
        for lane, value in enumerate(loaded):
            result = _builder.insert_element(result, value.llvm, _type("int32")(lane))
        return Value(result, loaded[0].dtype)

    def peek(self, offset: Number) -> Value:
        """Of an element that another thread may change."""
        return Value(_builder.load_atomic(self._pointer(offset), "monotonic", ITEMSIZE[self.dtype]), self.dtype)

    def store(self, offset: Number, value: Value) -> None:
        _builder.store(value.to(self.dtype).llvm, self._pointer(offset, value.lanes), align=1)

    def prefetch(self, offset: Number) -> None:
        """Harmless at any offset."""
        pointer = _builder.bitcast(self._pointer(offset), cgutils.voidptr_t)
        _call("llvm.prefetch.p0", ir.VoidType(), [pointer, *map(_type("int32"), (0, 3, 1))])

    def fetch_add(self, offset: Number, amount: Number) -> Value:
        """Atomic, and orders the accesses around it."""
        return Value(
            _builder.atomic_rmw("add", self._pointer(offset), splat(amount, self.dtype).llvm, "seq_cst"), self.dtype
        )


def split(value: Value) -> list[Value]:
    """The parts of a `Parted`."""
    if isinstance(value, Parted):
        return value.parts
    lanes = value.lanes
    if lanes % 2 or lanes.bit_count() == 1:
        return [value]
    ends = sorted({lanes >> bit << bit for bit in range(lanes.bit_length() + 1)})
    return [value.pick(range(*pair)) for pair in pairwise(ends)]


def folded(merge: Callable[[Value, Value], Value], value: Value, lanes: int = 1) -> Value:
    """Merges one half with the other, until at most `lanes` are left, or an odd number."""
    while value.lanes > lanes and value.lanes % 2 == 0:
        half = value.lanes // 2
        value = merge(value.pick(range(half)), value.pick(range(half, 2 * half)))
    return value


def _opaque(value: Value) -> Value:
    """The same, but not a constant to LLVM, which would put a split vector together again at the exit of its loop."""
    bits = f"uint{8 * ITEMSIZE[value.dtype]}"
    zero = Value(_builder.function.args[-1], "int64") >> 63  # of the thread's number
    return (value.bits_as(bits) ^ zero.to(bits)).bits_as(value.dtype)


class Variable:
    """Values that change in a loop. They end up in registers."""

    def __init__(self, *initial: Number) -> None:
        self.like = [_alike(number)[0] for number in initial]
        self.slots = [[cgutils.alloca_once(_builder, part.llvm.type) for part in split(value)] for value in self.like]
        self.set(*(_opaque(value) if split(value)[1:] else value for value in self.like))

    def set(self, *numbers: Number) -> None:
        for number, like, slots in zip(numbers, self.like, self.slots, strict=True):
            for part, slot in zip(split(_alike(number, like)[0]), slots, strict=True):
                _builder.store(part.llvm, slot)

    @property
    def values(self) -> tuple[Value, ...]:
        pairs = zip(self.like, self.slots, strict=True)
        loaded = ([Value(_builder.load(slot), like.dtype) for slot in slots] for like, slots in pairs)
        return tuple(Parted(parts) if parts[1:] else parts[0] for parts in loaded)

    @property
    def value(self) -> Value:
        return self.values[0]


@contextmanager
def when(condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
    with _builder.if_then(splat(condition, MASK).llvm, likely):
        yield


@contextmanager
def section() -> Iterator[Callable[[], None]]:
    """Gives a function that jumps to the end of the section, to be called last under a `when`."""
    end = _builder.append_basic_block()
    yield lambda: _builder.branch(end)
    _builder.branch(end)
    _builder.position_at_end(end)


def loop(start: Number, stop: Number, step: Number = 1) -> Iterator[Number]:
    """Yields once: the body of the `for` becomes the body of the loop. Leave it by `section`, never by `break`."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start == 1:
        yield start
        return
    counter = Variable(start)
    test, body, end = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    index = counter.value
    _builder.cbranch((index < stop).llvm, body, end)
    _builder.position_at_end(body)
    yield index
    counter.set(Value(_builder.add(index.llvm, splat(step, "int64").llvm, flags=["nsw"]), "int64"))
    _builder.branch(test).set_metadata("llvm.loop", _as_written())
    _builder.position_at_end(end)


def while_(condition: Callable[[], Value]) -> Iterator[None]:
    """As `loop`, for as long as the condition holds."""
    test, body, end = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    _builder.cbranch(condition().llvm, body, end)
    _builder.position_at_end(body)
    yield
    _builder.branch(test).set_metadata("llvm.loop", _as_written())
    _builder.position_at_end(end)


def _as_written() -> Any:
    """Most loops here are short and all are vectorised already. Unrolling them slows the kernel and its compile."""
    module = _builder.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", _type("int32")(1)]),
    ]
    node = ir.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *hints)
    return node
