"""What envs commonly use of numpy, and numba lacks or is slow at.

The draws take from the stream exactly what numpy's own take.
"""

import functools
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, errors, types
from numba.extending import intrinsic, register_jitable, register_model
from numba.np.numpy_support import is_nonelike
from numba.np.random import generator_core, random_methods

# A strict one would refuse an implementation whose annotations differ, as a lambda's do.
overload = functools.partial(extending.overload, strict=False)
overload_method = functools.partial(extending.overload_method, strict=False)

SHUFFLED_BEYOND, SHUFFLED_SHARE = 10_000, 50  # where numpy's choice shuffles, and does not probe


class RngType(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        super().__init__("Generator")
        self.name = "Generator"


register_model(RngType)(generator_core.NumPyRandomGeneratorTypeModel)
RNG = RngType()


def rng_at(context: Any, builder: Any, address: Any) -> Any:
    rng = cgutils.create_struct_proxy(RNG)(context, builder)
    bits = cgutils.create_struct_proxy(generator_core._bit_gen_type)(context, builder)
    bits.state = builder.ptrtoint(address, word := cgutils.intp_t)
    for name in "uint64", "uint32", "double":
        signature = ir.FunctionType(context.get_value_type(getattr(types, name)), [word])
        function = cgutils.get_or_insert_function(builder.module, signature, f"puf_next_{name}")
        setattr(bits, f"fnptr_next_{name}", builder.ptrtoint(function, word))
    rng.bit_generator = bits._getvalue()
    return rng._getvalue()


@register_jitable
def _below(rng: Any, count: int) -> Any:
    if count < 1:
        raise ValueError("there is nothing to draw from: low >= high, or an empty list")
    if count == 1:
        return 0
    if count == 1 << 32:
        return np.int64(generator_core.next_uint32(rng.bit_generator))
    if count < 1 << 32:
        return np.int64(
            random_methods.buffered_bounded_lemire_uint32(rng.bit_generator, np.uint32(count - 1))
        )
    return np.int64(random_methods.bounded_lemire_uint64(rng.bit_generator, np.uint64(count - 1)))


@overload_method(RngType, "integers")
def _integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: Any = False
) -> Any:
    bounds = [low] if is_nonelike(high) else [low, high]
    if not is_nonelike(dtype) or not all(isinstance(x, types.Integer) for x in bounds):
        raise errors.TypingError("integers takes whole numbers as its bounds, and no dtype")

    def draw(
        rng: Any,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = None,
        endpoint: Any = False,
    ) -> Any:
        first = 0 if high is None else np.int64(low)
        count = np.int64(low) + endpoint if high is None else np.int64(high) - first + endpoint
        if size is None:
            return first + _below(rng, count)
        drawn = np.empty(size, np.int64)
        for i in range(drawn.size):
            drawn.flat[i] = first + _below(rng, count)
        return drawn

    return draw


@overload_method(RngType, "shuffle")
def _shuffle(rng: Any, x: Any) -> Any:
    def of_items(rng: Any, x: Any) -> Any:
        for i in range(len(x) - 1, 0, -1):
            j = np.int64(random_methods.random_interval(rng.bit_generator, i))
            x[i], x[j] = x[j], x[i]

    def of_rows(rng: Any, x: Any) -> Any:
        copy_into(x, x[rng.permutation(len(x))])

    are_views = isinstance(x, types.Array) and (x.ndim > 1 or isinstance(x.dtype, types.Record))
    return of_rows if are_views else of_items


@overload_method(RngType, "permutation")
def _permutation(rng: Any, x: Any) -> Any:
    is_count = isinstance(x, types.Integer)

    def permute(rng: Any, x: Any) -> Any:
        if not is_count:
            return _as_array(x)[rng.permutation(len(x))]
        order = np.arange(x)
        rng.shuffle(order)
        return order

    return permute


def _as_array(items: Any) -> Any: ...


@overload(_as_array)
def _(items: Any) -> Any:
    return (
        (lambda items: items) if isinstance(items, types.Array) else lambda items: np.array(items)
    )


@register_jitable
def _weighted(rng: Any, count: int, p: Any) -> int:
    total, least = 0.0, 0.0
    for chance in p:
        total, least = total + chance, min(least, chance)
    if len(p) != count or not abs(total - 1) < 1e-3 or least < 0:
        raise ValueError("p must have a chance for each choice, and add up to 1")
    drawn, passed = rng.random(), 0.0
    for i in range(count - 1):
        passed += p[i]
        if drawn < passed / total:
            return i
    return count - 1


@register_jitable
def _distinct(rng: Any, count: int, size: int) -> np.ndarray:
    """Floyd's sample, in a random order."""
    if size > count:
        raise ValueError("without replacement, size may not exceed the choices")
    shuffles_all = count > SHUFFLED_BEYOND and size > count // SHUFFLED_SHARE
    drawn = np.arange(0 if shuffles_all else count - size, count)
    for i in range(0 if shuffles_all else size):
        wanted, is_new = _below(rng, drawn[i] + 1), True
        for earlier in range(i):
            is_new &= drawn[earlier] != wanted
        drawn[i] = wanted if is_new else drawn[i]
    for i in range(len(drawn) - 1, max(len(drawn) - size, 1) - 1, -1):
        j = _below(rng, i + 1)
        drawn[i], drawn[j] = drawn[j], drawn[i]
    return drawn[len(drawn) - size :]


@register_jitable
def _index(rng: Any, count: int, p: Any) -> Any:
    return _below(rng, count) if p is None else _weighted(rng, count, p)


@register_jitable
def _indices(rng: Any, count: int, size: int, replace: bool, p: Any) -> Any:
    if not replace and p is not None:
        raise ValueError("in compiled code, choice takes p only with replacement")
    if not replace:
        return _distinct(rng, count, size)
    return np.array([_index(rng, count, p) for _ in range(size)])


@overload_method(RngType, "choice")
def _choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    if isinstance(a, types.Integer) and is_nonelike(size):
        return lambda rng, a, size=None, replace=True, p=None: _index(rng, a, p)
    if isinstance(a, types.Integer):
        return lambda rng, a, size=None, replace=True, p=None: _indices(rng, a, size, replace, p)
    if is_nonelike(size):
        return lambda rng, a, size=None, replace=True, p=None: a[_index(rng, len(a), p)]
    return lambda rng, a, size=None, replace=True, p=None: _as_array(a)[
        _indices(rng, len(a), size, replace, p)
    ]


@overload(np.clip)
def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    if all(isinstance(each, types.Number) for each in (a, a_min, a_max)):
        return lambda a, a_min, a_max: a_min if a < a_min else a_max if a > a_max else a


@overload(float)
def _float(x: Any) -> Any:
    return (lambda x: 1.0 if x else 0.0) if isinstance(x, types.Boolean) else None


@overload(any)
def _any(items: Any) -> Any:
    return lambda items: len([1 for each in items if each]) > 0


@overload(all)
def _all(items: Any) -> Any:
    return lambda items: len([1 for each in items if not each]) == 0


# ---- Assignment. numba's own takes seconds to compile, and refuses a tuple of mixed types.


def copy_into(place: Any, value: Any) -> None:
    """As `place[...] = value`, for an array or a record."""


@intrinsic
def _move(typing: Any, place: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, source = (
            context.make_array(t)(context, builder, x)
            for t, x in zip(signature.args, args, strict=True)
        )
        cgutils.raw_memmove(builder, to.data, source.data, to.nitems, to.itemsize)

    return types.none(place, value), generate


@intrinsic
def _store_items(typing: Any, place: Any, items: Any) -> Any:
    """The place has as many fields, or elements."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, (kind, item) in enumerate(
            zip(items, cgutils.unpack_tuple(builder, args[1]), strict=True)
        ):
            if isinstance(place, types.Record):
                name = place.members[i][0]
                to, offset = place.typeof(name), place.offset(name)
                pointer = cgutils.get_record_member(
                    builder, args[0], offset, context.get_data_type(to)
                )
            else:
                to, array = place.dtype, context.make_array(place)(context, builder, args[0])
                pointer = cgutils.get_item_pointer(
                    context, builder, place, array, [cgutils.intp_t(i)]
                )
            context.pack_value(builder, to, context.cast(builder, item, kind, to), pointer, align=1)

    return types.none(place, items), generate


def _are_numbers(value: Any) -> bool:
    scalars = types.Number | types.Boolean | types.IntEnumMember
    return isinstance(value, types.BaseTuple) and all(isinstance(x, scalars) for x in value)


def can_copy(place: Any, value: Any) -> bool:
    if isinstance(place, types.Record):
        is_flat = not any(isinstance(kind, types.Array) for _, kind in place.members)
        return is_flat and _are_numbers(value) and len(value) == len(place.members)
    if not (isinstance(place, types.Array) and place.mutable):
        return False
    if isinstance(value, types.Array):
        return bool(value.ndim == place.ndim)
    is_row = _are_numbers(value) or isinstance(
        getattr(value, "dtype", None), types.Number | types.Boolean
    )
    return is_row and place.ndim == 1 and not isinstance(place.dtype, types.Record)


@overload(copy_into)
def _(place: Any, value: Any) -> Any:
    def fields(place: Any, value: Any) -> Any:
        _store_items(place, value)

    def number(place: Any, value: Any) -> Any:
        place[...] = value

    def items(place: Any, value: Any) -> Any:
        if len(place) != len(value):
            raise ValueError("the two sides of this assignment differ in length")
        if is_tuple:
            _store_items(place, value)
        else:
            for i in range(len(place)):
                place[i] = value[i]

    def array(place: Any, value: Any) -> Any:
        if place.shape != value.shape:
            raise ValueError("the two sides of this assignment differ in shape")
        if is_alike and is_dense:
            _move(place, value)
        else:
            source = value.copy() if is_alike else value  # they may overlap
            for index in np.ndindex(place.shape):
                place[index] = source[index]

    if isinstance(place, types.Record):
        return fields
    if not can_copy(place, value):
        return number
    if not isinstance(value, types.Array):
        is_tuple = isinstance(value, types.BaseTuple)
        return items
    is_alike, is_dense = place.dtype == value.dtype, place.layout == value.layout == "C"
    return array


def place_type(typing: Any, target: Any, index: Any) -> Any:
    """Of `target[index]`, if that is a view."""
    if isinstance(target, types.Record) and isinstance(index, types.StringLiteral):
        field = dict(target.members).get(index.literal_value)
        return field if isinstance(field, types.Array) else None
    each = index if isinstance(index, types.BaseTuple) else [index]
    basic = types.Integer | types.SliceType | types.EllipsisType
    if (
        isinstance(target, types.Array)
        and target.mutable
        and all(isinstance(x, basic) for x in each)
    ):
        signature = typing.resolve_function_type(operator.getitem, (target, index), {})
        return signature and signature.return_type
    return None


@overload(operator.setitem, prefer_literal=True)
def _(target: Any, index: Any, value: Any) -> Any:
    """It lets these be typed. Lowering then calls `copy_into` itself."""
    from numba.core.registry import cpu_target

    place = place_type(cpu_target.typing_context, target, index)
    is_part = place is not None and isinstance(target, types.Record)
    if is_part or (
        (isinstance(value, types.Tuple | types.NamedTuple) or isinstance(place, types.Record))
        and can_copy(place, value)
    ):
        return lambda target, index, value: copy_into(target[index], value)
