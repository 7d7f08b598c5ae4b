"""`self` as numba sees it: pointers to the constants, the state and the stream of one env."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.typing import templates
from numba.extending import models, register_model
from numba.np import numpy_support

from puffer.envs.compiled.additions import RNG, rng_at
from puffer.envs.compiled.layout import Access, Layout
from puffer.errors import suggestion

KINDS = (
    types.Boolean,
    types.Integer | types.IntEnumMember,
    types.Float,
)  # each holds those before it
LOOKERS = "observe, mask, is_active, report and winner"


class BoundMethod(NamedTuple):
    function: Any  # which takes `self` first


class Members:
    """What one class has, beside its layout. A function is numba's dispatcher of it."""

    def __init__(self, layout: Layout, values: dict[str, Any], digest: str) -> None:
        self.layout, self.values, self.digest = layout, values, digest


class SelfType(types.Type):
    def __init__(self, members: Members, access: Access) -> None:
        self.members, self.access = members, access
        self.layout: Any = members.layout
        super().__init__(f"Env{access.value}")

    @property
    def key(self) -> Any:
        return self.members, self.access

    def field(self, name: str) -> tuple[str, np.dtype, int] | None:
        """Its record, its type and its offset."""
        for record in "state", "constants":
            if field := getattr(self.layout, record).fields.get(name):
                return record, field[0], field[1]
        return None

    def type_of_field(self, name: str) -> Any:
        record, dtype, _ = self.field(name) or ("", np.dtype(bool), 0)
        if name in self.layout.tuples:
            return types.UniTuple(numpy_support.from_dtype(dtype.base), *dtype.shape)
        return type_of_view(dtype, record == "state" and self.access == Access.WRITES)


@register_model(SelfType)
class _SelfModel(models.StructModel):
    def __init__(self, manager: Any, kind: SelfType) -> None:
        super().__init__(manager, kind, [(x, types.voidptr) for x in ("constants", "state", "rng")])


def type_of_view(dtype: np.dtype, is_writable: bool = True) -> Any:
    item = numpy_support.from_dtype(dtype.base)
    return types.Array(item, dtype.ndim, "C", readonly=not is_writable) if dtype.shape else item


def view_at(context: Any, builder: Any, kind: Any, shape: Any, address: Any) -> Any:
    """A number is read, and an array or a record stays where it is."""
    if not isinstance(kind, types.Array):
        pointer = builder.bitcast(address, context.get_data_type(kind).as_pointer())
        return context.unpack_value(builder, kind, pointer)
    item = context.get_data_type(kind.dtype)
    sides = [cgutils.intp_t(x) if isinstance(x, int) else x for x in shape]
    strides = [size := cgutils.intp_t(context.get_abi_sizeof(item))]
    for side in sides[:0:-1]:
        strides.insert(0, builder.mul(strides[0], side))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(address, item.as_pointer())
    context.populate_array(
        array, data=data, shape=sides, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


def _method(dispatcher: Any, env: SelfType) -> types.BoundFunction:
    class Template(templates.AbstractTemplate):
        key = dispatcher

        def generic(self, args: Any, kws: Any) -> Any:
            if dispatcher.is_compiling:
                raise errors.TypingError(
                    "a method cannot call itself: make it a function of the module, which may take "
                    "the env as an argument"
                )
            return (
                types.Dispatcher(dispatcher)
                .get_call_type(self.context, (env, *args), kws)
                .as_method()
            )

    return types.BoundFunction(Template, env)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = SelfType

    def generic_resolve(self, env: SelfType, name: str) -> Any:
        if name == "rng" and env.access == Access.READS:
            raise errors.TypingError(
                f"{LOOKERS} may not draw, since they may be called more than once: draw in reset "
                "and step, and keep the result in the state"
            )
        if name == "rng" or env.field(name):
            return RNG if name == "rng" else env.type_of_field(name)
        if name not in env.members.values:
            known = [*env.layout.state.names, *env.layout.constants.names, *env.members.values]
            hint = " (did you mean rng?)" if "random" in name else suggestion(name, known)
            declare = f". State is declared in the class, as `{name}: int` or `{name}: float`"
            raise errors.TypingError(f"self.{name} is unknown{hint or declare}")
        value = env.members.values[name]
        if isinstance(value, property):
            return types.Dispatcher(value.fget).get_call_type(self.context, (env,), {}).return_type
        if isinstance(value, BoundMethod):
            return _method(value.function, env)
        try:
            return self.context.resolve_value_type_prefer_literal(value)
        except ValueError:
            raise errors.TypingError(
                f"self.{name} is a {type(value).__name__}. Compiled code reads numbers, arrays, "
                "tuples and text: copy what it needs into those, in setup"
            ) from None


def _address_of(builder: Any, env: SelfType, value: Any, name: str) -> Any:
    record, _, offset = env.field(name) or ("", None, 0)
    return builder.gep(
        builder.extract_value(value, int(record == "state")), [ir.IntType(64)(offset)]
    )


def get_attribute(
    context: Any, builder: Any, env: SelfType, value: Any, name: str, kind: Any
) -> Any:
    """Of all but a property."""
    if name == "rng":
        return rng_at(context, builder, builder.extract_value(value, 2))
    if field := env.field(name):
        address = _address_of(builder, env, value, name)
        return view_at(context, builder, env.type_of_field(name), field[1].shape, address)
    if isinstance(kind, types.BoundFunction):
        return value
    return context.get_constant_generic(builder, kind, env.members.values[name])


def _holds(kind: Any, given: Any) -> bool:
    if isinstance(kind, types.UniTuple):
        is_tuple = isinstance(given, types.BaseTuple) and len(given) == len(kind)
        return is_tuple and all(_holds(kind.dtype, each) for each in given)
    ranks = [next((i for i, x in enumerate(KINDS) if isinstance(t, x)), 9) for t in (given, kind)]
    return ranks[0] <= ranks[1]


def refusal_to_set(env: SelfType, name: str, given: Any) -> str:
    """Empty if the attribute can take a value of that type."""
    if name in env.layout.parameters:
        return (
            f"{name} has a default, so it is a parameter and stays fixed: for state, give it none"
        )
    if name not in env.layout.state.names:
        return f"{name} is a constant: for state, declare it in the class, as `{name}: float`"
    if env.access != Access.WRITES:
        return f"{LOOKERS}, and expert, may not change the state: do that in step"
    kind = env.type_of_field(name)
    if isinstance(kind, types.Array):
        return f"an array in the state stays where it is: write self.{name}[:] = ..."
    return (
        ""
        if _holds(kind, given)
        else f"{name} is declared as {kind}, and cannot hold {types.unliteral(given)}"
    )


def set_attribute(
    context: Any, builder: Any, env: SelfType, value: Any, name: str, new: Any
) -> None:
    kind = env.type_of_field(name)
    pointer = context.get_data_type(kind).as_pointer()
    context.pack_value(
        builder, kind, new, builder.bitcast(_address_of(builder, env, value, name), pointer)
    )
