"""How numba compiles a user's function: with `self`, and with the lines that exceptions pass."""

import operator
import re
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import (
    cgutils,
    compiler,
    compiler_machinery,
    errors,
    lowering,
    registry,
    typed_passes,
    types,
)
from numba.core import ir as numba_ir

from puffer.envs.compiled.additions import can_copy, copy_into, place_type
from puffer.envs.compiled.program import place, steps_of
from puffer.envs.compiled.self_type import (
    LOOKERS,
    SelfType,
    get_attribute,
    refusal_to_set,
    set_attribute,
)

OPTIONS = {
    "nopython": True,
    "boundscheck": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_INT = ir.IntType(32)
NUMBAS_OWN = "^No impl|^Untyped|^Unknown attr|^Cannot infer|^Invalid use|nsupported|Jitted"
ADVICE = {  # by what numba says
    r"astype|dtype=(int|float|bool)\)|\), (int|float|bool)\)": "give a numpy dtype, as np.int64",
    r">>> (concatenate|[hv]?stack|column_stack)\(list": "give it a tuple of arrays, not a list",
    r"global name 'super'": "drop super(), or move what it calls to a method of another name",
    r"Untyped global name": "compiled code reads numbers, arrays, tuples and text from outside",
    r"IMPORT_NAME": "import at the top of the file",
    r"yield in a closure": "write a list comprehension, in brackets",
    r"build_map": "a dict needs items of one type; and step returns only `reward, terminated`",
    r"": "numba lacks this as it is written: use a plain loop, or plain arithmetic",
}
NEGATIVE_POWER = "an int cannot have a negative int as its power: write 2.0 ** n, not 2 ** n"


class Jitted(registry.CPUDispatcher):
    """One of a program's functions. The newest of `failures` is the innermost cause of the last."""

    def __init__(self, function: Any, number: int, failures: list[str]) -> None:
        function.number, function.failures = number, failures
        super().__init__(function, targetoptions=dict(OPTIONS), pipeline_class=_Pipeline)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Or else it would be compiled again for each constant that it is called with."""

        def general(kind: Any) -> Any:
            return kind if isinstance(kind, types.StringLiteral) else types.unliteral(kind)

        kws = {name: general(kind) for name, kind in dict(kws).items()}
        return super().get_call_template(tuple(map(general, args)), kws)

    def compiled_for(self, context: Any, kinds: Any) -> Any:
        self.compile(tuple(kinds))
        result = self.overloads[tuple(kinds)]
        context.add_linking_libs([result.library])
        return result


class _Lower(lowering.Lower):
    def lower_inst(self, inst: Any) -> None:
        blocks, self._calls_own = self.function.blocks, False
        first, count = self.builder.block, len(blocks)
        if isinstance(inst, numba_ir.SetAttr) and isinstance(
            self.typeof(inst.target.name), SelfType
        ):
            self._set_attribute(inst)
        elif not (isinstance(inst, numba_ir.SetItem | numba_ir.StaticSetItem) and self._copy(inst)):
            super().lower_inst(inst)
        if not (isinstance(inst, numba_ir.Return) or self.generator_info):
            for block in (first, *blocks[count:]):
                if isinstance(block.terminator, ir.Ret):
                    self._note_place(block)

    def _note_place(self, block: ir.Block) -> None:
        """It costs nothing until an exception leaves by this block."""
        function, builder = self.func_ir.func_id.func, ir.IRBuilder(block)
        builder.position_before(block.terminator)
        signature = ir.FunctionType(ir.VoidType(), [_INT] * 3)
        note = cgutils.get_or_insert_function(self.module, signature, "puf_note_place")
        note.attributes.add("cold")
        line = self.loc.line - function.__code__.co_firstlineno
        builder.call(note, [_INT(function.number), _INT(line), _INT(int(not self._calls_own))])

    def _call(self, function: Any, kinds: Any, args: Any, wanted: Any) -> Any:
        result = function.compiled_for(self.context, kinds)
        value = self.context.call_internal(self.builder, result.fndesc, result.signature, args)
        self._calls_own = True
        return self.context.cast(self.builder, value, result.signature.return_type, wanted)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op == "getattr" and isinstance(env := self.typeof(expr.value.name), SelfType):
            value, member = self.loadvar(expr.value.name), env.members.values.get(expr.attr)
            if isinstance(member, property):
                return self._call(member.fget, [env], [value], resty)
            return get_attribute(self.context, self.builder, env, value, expr.attr, resty)
        if expr.op.endswith("binop") and expr.fn in (operator.pow, operator.ipow):
            self._refuse_negative_power(resty, expr.rhs)
        return super().lower_expr(resty, expr)

    def _refuse_negative_power(self, result: Any, exponent: Any) -> None:
        """Python gives a float there, and numba would give 0."""
        if isinstance(result, types.Integer) and getattr(
            self.typeof(exponent.name), "signed", False
        ):
            power = self.loadvar(exponent.name)
            with cgutils.if_unlikely(self.builder, cgutils.is_neg_int(self.builder, power)):
                self.return_exception(ValueError, (NEGATIVE_POWER,), self.loc)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        callee = self.typeof(expr.func.name)
        if isinstance(env := getattr(callee, "this", None), SelfType):
            signature = self.fndesc.calltypes[expr]
            args = self.fold_call_args(callee, signature, expr.args, expr.vararg, expr.kws)
            own = self.loadvar(expr.func.name)
            return self._call(callee.typing_key, [env, *signature.args], [own, *args], resty)
        if getattr(callee, "typing_key", None) in (pow, np.power) and len(expr.args) == 2:
            self._refuse_negative_power(resty, expr.args[1])
        self._calls_own = isinstance(callee, types.Dispatcher | types.RecursiveCall)
        return super().lower_call(resty, expr)

    def _set_attribute(self, inst: Any) -> None:
        env, given = self.typeof(inst.target.name), self.typeof(inst.value.name)
        if isinstance(given, types.Array) and self._is_updated_in_place(inst):
            return
        if refusal := refusal_to_set(env, inst.attr, given):
            raise errors.TypingError(refusal, loc=inst.loc)
        kind = env.type_of_field(inst.attr)
        new = self.context.cast(self.builder, self.loadvar(inst.value.name), given, kind)
        set_attribute(
            self.context, self.builder, env, self.loadvar(inst.target.name), inst.attr, new
        )

    def _is_updated_in_place(self, inst: Any) -> bool:
        """As in `self.stock += orders`."""
        made = {
            x.target.name: x.value
            for b in self.blocks.values()
            for x in b.find_insts(numba_ir.Assign)
        }
        update: Any = made.get(inst.value.name)
        if getattr(update, "op", "") != "inplace_binop":
            return False
        read: Any = made.get(update.lhs.name)
        return getattr(read, "op", "") == "getattr" and read.attr == inst.attr

    def _copy(self, inst: Any) -> bool:
        """Gives whether this was an assignment to a view that `copy_into` takes."""
        index = inst.index if isinstance(inst, numba_ir.SetItem) else inst.index_var
        variables = inst.target, index, inst.value
        if index is None:
            return False
        target, key, value = kinds = [self.typeof(each.name) for each in variables]
        place = place_type(self.context.typing_context, target, key)
        if place is None or not (isinstance(target, types.Record) or can_copy(place, value)):
            return False
        args = [self.loadvar(each.name) for each in variables]
        self.context.compile_internal(self.builder, _assign, types.none(*kinds), args)
        return True


def _assign(target: Any, index: Any, value: Any) -> None:
    copy_into(target[index], value)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name, lowering_class = "puffer_lowering", _Lower


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        usual = typed_passes.NativeLowering
        manager.passes[:] = [(_Lowering if x is usual else x, name) for x, name in manager.passes]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        failures, before = function.failures, len(function.failures)
        try:
            result = super().compile_extra(function)
        except Exception as error:
            if len(failures) == before:
                failures.append(_account_of(error, function.__code__))
            raise
        del failures[before:]  # a first guess at the types may fail, and a later one do
        return result


def _account_of(error: Exception, code: Any) -> str:
    """numba's message, without its own workings."""
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    named = re.findall(
        rf'File "[^"]*{re.escape(code.co_filename.rpartition("/")[2])}", line (\d+)', text
    )
    line: Any = getattr(getattr(error, "loc", None), "line", None)
    is_own = line and getattr(error.loc, "filename", "") == code.co_filename  # type: ignore[attr-defined]
    text = re.sub(r"Failed in \w+ mode pipeline.*\n|- Resolution failure for .*\n", "", text)
    first = re.split(
        r"\n\s*(?:There are \d+ cand|During:|File \"|raised from|None$)", text, flags=re.M
    )[0]
    reasons = re.findall(r"specific error:\n\s*\w+: (.*)", text)
    said = " ".join(" ".join([first, *dict.fromkeys(reasons[:1])]).split())
    said = re.sub(
        r"Function\(<(?:built-in function|function|class|ufunc) '?([\w.]+).*?>\)", r"\1", said
    )
    if "readonly array" in said and re.search("setitem|\\bi(add|sub|mul|truediv|or|and)\\b", said):
        said = f"this array is fixed here: a constant always is, and {LOOKERS}, and expert, "
        said += "may not change the state"
    elif re.search(NUMBAS_OWN, said):
        advice = next(each for sign, each in ADVICE.items() if re.search(sign, said))
        said = f"{advice} (numba: {said.split(' No implementation')[0].rstrip(':')})"
    if "IMPORT_NAME" in said:
        is_own, line = True, next((n for n, x in steps_of(code) if x.opname == "IMPORT_NAME"), 0)
    line = line if is_own else int(named[0]) if named else code.co_firstlineno
    return f"{said}\n{place(code, line)}"
