"""From a kernel to an object file.

Left to itself, numba optimises every helper and generates its machine code, and again inside each
caller. Here it only writes LLVM's IR, which is optimised once for the whole kernel.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from gpupca.kernels.emitter import Emitter
from gpupca.kernels.stand_ins import STAND_INS
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, config, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.registry import cpu_target
from numba.core.typing import templates

from gpupca.kernels import datatypes, jit, target

_context = cpu_target.target_context
_numbers = count()


@dataclass(frozen=True, eq=False)
class _Lowered:
    """One function, for one combination of argument types."""

    result: types.Type
    call: Callable[[Any, ir.IRBuilder, Any], ir.Value]  # emits a call, given the arguments
    module: llvm.ModuleRef
    needs: list[Any]  # the _Lowered that it calls, and libraries of numba's own


def object_file(kernel: jit.kernel, kinds: tuple[Any, ...], symbol: str) -> bytes:
    """Machine code for `int64 symbol(int64 *words)`."""
    with global_compiler_lock, _own_settings():
        arguments = tuple(map(datatypes.numba_type, kinds))
        lowered = _lower(kernel, arguments)
        module = llvm.parse_assembly(str(_entry(lowered, kernel, arguments, symbol)))
        for part in _all_needed(lowered, {}):
            own = isinstance(part, _Lowered)
            module.link_in(part.module.clone() if own else llvm.parse_assembly(part.get_llvm_str()))
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != symbol:
                value.linkage = "internal"
        _optimise(module)
        _check_symbols(module, kernel)
        return target.machine().emit_object(module)


@contextmanager
def _own_settings() -> Iterator[None]:
    """These settings are for the user's own functions. The kernels cannot run as Python."""
    config.reload_config()
    before = config.DISABLE_JIT, config.BOUNDSCHECK
    try:
        config.DISABLE_JIT, config.BOUNDSCHECK = 0, None
        _context.refresh()
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK = before


def _all_needed(part: Any, found: dict[Any, None]) -> dict[Any, None]:
    if part not in found:
        found[part] = None
        for other in getattr(part, "needs", ()):
            _all_needed(other, found)
    return found


def _optimise(module: llvm.ModuleRef) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.loop_interleaving = True, False
    builder = llvm.create_pass_builder(target.machine(), options)
    builder.getModulePassManager().run(module, builder)


def _check_symbols(module: llvm.ModuleRef, kernel: jit.kernel) -> None:
    """LLVM ends the process over a symbol that it cannot find, as numba's own are without numba."""
    for function in module.functions:
        if function.is_declaration and function.name.lower().startswith(("numba", "nrt", "py")):
            name = kernel.definition.__name__
            raise TypeError(f"The kernel {name} needs {function.name} from numba's runtime.")


def _new_function(name: str, result: ir.Type, arguments: list[ir.Type]) -> Emitter:
    function = ir.Function(_context.create_module(name), ir.FunctionType(result, arguments), name)
    return Emitter(function.append_basic_block())


def _entry(lowered: _Lowered, kernel: jit.kernel, arguments: Any, symbol: str) -> ir.Module:
    code = _new_function(symbol, Emitter.i64, [Emitter.i64.as_pointer()])
    words = (code.load(code.at(code.function.args[0], at), align=1) for at in count())
    values = [datatypes.read_argument(_context, code, kind, words) for kind in arguments]
    status, result = lowered.call(_context, code, values)
    if lowered.result == types.none:
        result = code.i64(0)
    elif isinstance(types.unliteral(lowered.result), types.Integer | types.Boolean):
        result = _context.cast(code, result, lowered.result, types.int64)
    else:
        raise TypeError(f"The kernel {kernel.definition.__name__} cannot return {lowered.result}.")
    code.ret(code.select(status.is_error, code.i64(jit.FAILED), result))
    return code.module


def function_type(function: Any) -> types.Function:
    class Template(templates.AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = tuple(map(_general, arguments))
            return None if keywords else _lower(function, arguments).result(*arguments)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        lowered = _lower(function, signature.args)
        context.add_linking_libs([lowered])
        status, result = lowered.call(context, builder, values)
        if status is not None:
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
        return result

    _context.insert_func_defn([(emit, function, (types.VarArg(types.Any),))])
    return types.Function(Template)


def _general(kind: types.Type) -> types.Type:
    """Without constant numbers, so that a function is not compiled again for each."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.Tuple([_general(member) for member in kind])
    return kind if isinstance(kind, types.BooleanLiteral) else types.unliteral(kind)


@cache
def _lower(function: Any, arguments: tuple[types.Type, ...]) -> _Lowered:
    if isinstance(function, jit.instruction):
        return _lower_instruction(function.definition, arguments)
    return _lower_python(function.definition, arguments, isinstance(function, jit.inlined))


def _lower_instruction(definition: Any, arguments: tuple[types.Type, ...]) -> _Lowered:
    """The result comes back through a pointer, since its type is known only afterwards."""
    parameters = [cgutils.voidptr_t, *map(_context.get_value_type, arguments)]
    code = _new_function(f"{definition.__name__}.{next(_numbers)}", ir.VoidType(), parameters)
    function = code.function
    function.attributes.add("alwaysinline")
    given = zip(arguments, function.args[1:], strict=True)
    result = definition(code, *(datatypes.for_instruction(_context, code, *one) for one in given))
    kind, value = datatypes.from_instruction(_context, code, result)
    code.store(value, code.bitcast(function.args[0], value.type.as_pointer()))
    code.ret_void()

    def call(_: Any, builder: ir.IRBuilder, values: Any) -> Any:
        out = cgutils.alloca_once(builder, value.type)
        callee = cgutils.get_or_insert_function(builder.module, function.ftype, function.name)
        builder.call(callee, [builder.bitcast(out, cgutils.voidptr_t), *values])
        return None, builder.load(out)

    return _Lowered(kind, call, llvm.parse_assembly(str(code.module)), [])


@register_pass(mutates_CFG=False, analysis_only=False)
class _Substitute(FunctionPass):
    """Writes in the stand-ins, and the bools of records, whose dead branches are then pruned."""

    _name = "gpupca_substitute"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        arguments = dict(zip(state.func_ir.arg_names, state.args, strict=True))
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(numba_ir.Assign):
                value = statement.value
                if isinstance(value, numba_ir.Global) and value.name in STAND_INS:
                    statement.value = numba_ir.Global("stand_in", STAND_INS[value.name], value.loc)
                elif isinstance(value, numba_ir.Expr) and value.op == "getattr":
                    record = arguments.get(value.value.name)
                    member = isinstance(record, datatypes.Record) and record.member(value.attr)
                    if isinstance(member, types.BooleanLiteral):
                        statement.value = numba_ir.Const(member.literal_value, value.loc)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class _Pipeline(compiler.CompilerBase):
    """Only the passes that plain loops over arrays need."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.RewriteSemanticConstants,
            _Substitute,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def _lower_python(definition: Any, arguments: tuple[types.Type, ...], inline: bool) -> _Lowered:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # Without numba's runtime, threads do not fight over reference counts.
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", inline
    modules: list[ir.Module] = []
    needs: list[Any] = []
    library = _context.codegen().create_library(definition.__name__)
    library.add_ir_module, library.add_linking_library = modules.append, needs.append
    contexts = cpu_target.typing_context, _context
    described = compiler.compile_extra(
        *contexts, definition, arguments, None, flags, {}, library, _Pipeline
    ).fndesc
    if not inline:
        # Nothing writes to a record, so its members can stay in registers.
        kinds = {f"arg.{name}": kind for name, kind in zip(described.args, arguments, strict=True)}
        for argument in modules[0].get_global(described.llvm_func_name).args:
            if isinstance(kinds.get(argument.name), datatypes.Record):
                argument.add_attribute("noalias")

    def call(context: Any, builder: ir.IRBuilder, values: Any) -> Any:
        callee = context.declare_function(builder.module, described)
        return context.call_conv.call_function(
            builder, callee, described.restype, arguments, values
        )

    return _Lowered(described.restype, call, llvm.parse_assembly(str(modules[0])), needs)
