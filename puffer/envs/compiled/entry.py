"""Compiling a class into the one function that the core calls: see PufClass in class_env.h."""

import types as python_types
import warnings
from typing import Any

from llvmlite import ir
from numba.core import cgutils, registry, types
from numba.extending import intrinsic

from puffer.envs.compiled.env import METHODS
from puffer.envs.compiled.layout import LEVEL, Argument, Layout, Method, Word
from puffer.envs.compiled.pipeline import OPTIONS, Jitted
from puffer.envs.compiled.program import Link, Program, is_installed, place
from puffer.envs.compiled.self_type import BoundMethod, Members, SelfType, type_of_view, view_at
from puffer.errors import BadInput

_BYTES = cgutils.voidptr_t
_LEVEL = types.Array(types.float32, 2, "C", readonly=True)
_SCALARS = types.Integer | types.Float | types.Boolean | types.IntEnumMember


def _renamed(code: python_types.CodeType, name: str, cells: Any, defaults: Any = None) -> Any:
    """Its globals are its own. Loading it imports the module that they name, so that is empty."""
    scope = {"__name__": __package__, "__builtins__": __builtins__}
    function = python_types.FunctionType(code, scope, None, defaults, cells)
    function.__qualname__ = name
    return function


def compile_entry(name: str, program: Program, layout: Layout, digest: str) -> Any:
    """Every symbol has the digest in its name, since one process may load several of one class."""
    failures: list[str] = []
    values = _linked(program, layout, digest, failures)
    entry = _Entry(Members(layout, values, digest))

    @intrinsic
    def dispatch(typing: Any, method: Any, call: Any) -> Any:
        return types.none(method, call), entry.generate

    def enter(method: int, call: Any) -> None:
        dispatch(method, call)

    own = _renamed(enter.__code__, f"enter_{digest}", enter.__closure__)
    jitted = registry.CPUDispatcher(own, targetoptions=OPTIONS | {"no_cfunc_wrapper": False})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numba's are about its own future
        for method in layout.methods:
            try:
                entry.compile(method)
            except Exception as error:
                if not failures and not isinstance(error, BadInput):
                    raise
                said = error if isinstance(error, BadInput) else failures[-1]
                raise BadInput(f"cannot compile {name}: {said}") from None
        jitted.compile((types.int32, types.voidptr))
    return jitted.overloads[types.int32, types.voidptr]


def _linked(program: Program, layout: Layout, digest: str, failures: list[str]) -> dict[str, Any]:
    """Copies the functions, to call each other's compiled forms. Gives the class's members."""
    jitted = []
    for number, (code, _, defaults) in enumerate(program.functions):
        cells = tuple(python_types.CellType() for _ in code.co_freevars)
        copy = _renamed(code, f"{code.co_name.strip('<>')}_{number}_{digest}", cells, defaults)
        jitted.append(Jitted(copy, number, failures))

    def linked(value: Any) -> Any:
        if isinstance(value, python_types.ModuleType) and not is_installed(value):
            module = python_types.ModuleType(value.__name__)
            vars(module).update({name: linked(each) for name, each in vars(value).items()})
            return module
        return jitted[value.number] if isinstance(value, Link) else value

    for each, (code, outside, _) in zip(jitted, program.functions, strict=True):
        enclosed = dict(zip(code.co_freevars, each.py_func.__closure__ or (), strict=True))
        for name, value in outside.items():
            if name in enclosed:
                enclosed[name].cell_contents = linked(value)
            else:
                each.py_func.__globals__[name] = linked(value)
    members = {name: linked(value) for name, value in program.members.items()}
    for name, value in program.members.items():
        if isinstance(value, Link) and value.kind is not staticmethod:
            own = members[name]
            members[name] = property(own) if value.kind is property else BoundMethod(own)
    return members | {name: linked(value) for name, value in layout.others.items()}


def _type_of(argument: Argument) -> Any:
    if argument.dtype is None:
        return types.int64
    return _LEVEL if argument.name == "level" else type_of_view(argument.dtype)


def _copy_numbers(result: Any, numbers: Any) -> None:
    count = 0
    for each in numbers:
        result[min(count, len(result) - 1)] = each
        count += 1
    if count != len(result):
        raise ValueError("the expert's action has another size than the action space")


def _flat_size(kind: Any) -> int | None:
    """How many numbers a value holds: None if that shows only as it runs, and -1 for others."""
    if isinstance(kind, types.BaseTuple):
        sizes = [*map(_flat_size, kind)]
        return -1 if None in sizes or -1 in sizes else sum(sizes)  # type: ignore[arg-type]
    if isinstance(kind, types.List) or getattr(kind, "ndim", 0) == 1:
        return None if isinstance(kind.dtype, _SCALARS) else -1
    return 0 if kind == types.none else 1 if isinstance(kind, _SCALARS) else -1


class _Entry:
    def __init__(self, members: Members) -> None:
        self._members, self._layout = members, members.layout
        self._copy = self._own(_copy_numbers, "copy")
        self._getters = [
            self._own(_getter(name), f"part{i}") for i, name in enumerate(self._layout.action_parts)
        ]

    def _own(self, function: Any, label: str) -> Any:
        copy = _renamed(function.__code__, f"{label}_{self._members.digest}", function.__closure__)
        return registry.CPUDispatcher(copy, targetoptions=dict(OPTIONS))

    def _kinds(self, method: Method) -> tuple[Any, ...]:
        return SelfType(self._members, method.access), *map(_type_of, method.arguments)

    def compile(self, name: str) -> None:
        method, jitted = self._layout.methods[name], self._members.values[name].function
        jitted.compile(kinds := self._kinds(method))
        given, code = jitted.overloads[kinds].signature.return_type, jitted.py_func.__code__
        wanted = method.returns
        if name == "expert" and self._getters:
            wanted = f"a dict with the parts of an action ({', '.join(self._layout.action_parts)})"
            fits = self._has_parts(given)
        else:
            fits = _flat_size(given) == method.numbers or (
                name == "expert" and _flat_size(given) is None
            )
        if not fits:
            shown = (
                "None on some path" if isinstance(given, types.Optional) else types.unliteral(given)
            )
            raise BadInput(
                f"{name} must return {wanted}, not {shown}\n{place(code, code.co_firstlineno)}"
            )

    def _part_sizes(self) -> list[int]:
        action = self._layout.methods["step"].arguments[0].dtype
        assert action is not None
        return [action.base[name].itemsize // 8 for name in self._layout.action_parts]

    def _has_parts(self, given: Any) -> bool:
        if not isinstance(given, types.DictType | types.LiteralStrKeyDict):
            return False
        for getter, size in zip(self._getters, self._part_sizes(), strict=True):
            try:
                getter.compile((given,))
            except Exception:
                return False
            if _flat_size(getter.overloads[given,].signature.return_type) not in (size, None):
                return False
        return True

    def generate(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self._context, self._builder = context, builder
        self._words = builder.bitcast(args[1], _BYTES.as_pointer())
        self._end = builder.append_basic_block("end")
        switch = builder.switch(args[0], self._end)
        for name, method in self._layout.methods.items():
            switch.add_case(METHODS.index(name), block := builder.append_basic_block(name))
            builder.position_at_end(block)
            self._generate_method(name, method)
            builder.branch(self._end)
        builder.position_at_end(self._end)

    def _word(self, word: Word) -> Any:
        return self._builder.load(self._builder.gep(self._words, [cgutils.int32_t(word.value)]))

    def _argument(self, argument: Argument) -> Any:
        builder, address = self._builder, self._word(argument.word)
        if argument.dtype is None:
            return builder.ptrtoint(address, cgutils.intp_t)
        shape: Any = argument.dtype.shape
        if argument.name == "level":
            sides = builder.bitcast(address, cgutils.int32_t.as_pointer())
            each = (builder.load(builder.gep(sides, [cgutils.int32_t(i)])) for i in range(2))
            shape = [builder.sext(side, cgutils.intp_t) for side in each]
            address = builder.gep(address, [cgutils.int32_t(LEVEL.itemsize)])
        return view_at(self._context, builder, _type_of(argument), shape, address)

    def _generate_method(self, name: str, method: Method) -> None:
        pointers = [self._word(word) for word in (Word.CONSTANTS, Word.STATE, Word.RNG)]
        args = [
            cgutils.make_anonymous_struct(self._builder, pointers),
            *map(self._argument, method.arguments),
        ]
        kind, value = self._call(self._members.values[name].function, self._kinds(method), args)
        if name == "expert" and self._getters:
            first = 0
            for getter, size in zip(self._getters, self._part_sizes(), strict=True):
                part = self._call(getter, (kind,), [value])
                self._store(*part, first, size)
                self._context.nrt.decref(self._builder, *part)
                first += size
        else:
            self._store(kind, value, 0, method.numbers)
        self._context.nrt.decref(self._builder, kind, value)

    def _call(self, jitted: Any, kinds: tuple[Any, ...], args: list[Any]) -> tuple[Any, Any]:
        """An exception is handed to the env's owner, and ends the entry."""
        context, builder = self._context, self._builder
        jitted.compile(kinds)
        result = jitted.overloads[kinds]
        context.add_linking_libs([result.library])
        status, value = context.call_internal_no_propagate(
            builder, result.fndesc, result.signature, args
        )
        with cgutils.if_unlikely(builder, status.is_error):
            api = context.get_python_api(builder)
            gil = api.gil_ensure()
            context.call_conv.raise_error(builder, api, status)
            signature = ir.FunctionType(ir.VoidType(), [_BYTES])
            take = cgutils.get_or_insert_function(builder.module, signature, "puf_take_failure")
            builder.call(take, [self._word(Word.OWNER)])
            api.gil_release(gil)
            builder.branch(self._end)
        return result.signature.return_type, value

    def _store(self, kind: Any, value: Any, first: int, count: int) -> None:
        """Writes a value's numbers to the call's result, from `first` on."""
        context, builder = self._context, self._builder
        address = builder.gep(self._word(Word.RESULT), [cgutils.int32_t(8 * first)])
        if isinstance(kind, types.BaseTuple):
            for each, item in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
                self._store(each, item, first, size := _flat_size(each) or 0)
                first += size
        elif isinstance(kind, _SCALARS):
            number = context.cast(builder, value, kind, getattr(kind, "dtype", kind))
            number = context.cast(builder, number, getattr(kind, "dtype", kind), types.float64)
            builder.store(number, builder.bitcast(address, number.type.as_pointer()))
        elif count:
            room = types.Array(types.float64, 1, "C")
            self._call(
                self._copy, (room, kind), [view_at(context, builder, room, [count], address), value]
            )


def _getter(name: str) -> Any:
    return lambda action: action[name]
