"""A numba type for a few float64 numbers that move together, and the fused multiply-add.

LLVM does not vectorise loops as short as a model's rows. With this type the same double-double formulas compile to
vector instructions on any processor. Each lane rounds exactly as a lone float64 does.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamlearn.numerics import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LanesType = type("_LanesType", (types.Type,), {"__module__": __name__})
_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(lambda context, builder, _, args: getattr(builder, instruction)(*args))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _fused(typing: Any, a: Any, b: Any, c: Any, negate: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y, z = args
        name = f"llvm.fma.v{LANES}f64" if a == _lanes else "llvm.fma.f64"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type] * 3), name)
        return builder.call(function, [x, y, builder.fneg(z) if negate else z])

    return a(a, a, a), generate


def _spread(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return _lanes(types.float64), generate


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, args[1:4])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _load(typing: Any, matrix: Any, row: Any, part: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _lanes(matrix, types.intp, types.intp, types.intp), generate


def _store(typing: Any, matrix: Any, row: Any, part: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[4], _address(context, builder, signature, args), align=8)

    return types.void(matrix, types.intp, types.intp, types.intp, _lanes), generate


fma = intrinsic(lambda typing, a, b, c: _fused(typing, a, b, c, negate=False))  # a·b + c, rounded once
fms = intrinsic(lambda typing, a, b, c: _fused(typing, a, b, c, negate=True))  # a·b − c, rounded once
spread = intrinsic(_spread)  # One number in every lane
load = intrinsic(_load)  # matrix[row, part, column : column + LANES], of a C-ordered array
store = intrinsic(_store)
