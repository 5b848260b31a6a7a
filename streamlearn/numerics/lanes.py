"""numba types for a few float64 numbers that move together, and the fused multiply-add.

LLVM does not vectorise loops as short as a model's rows. With these types the same double-double formulas compile to
vector instructions on any processor. Each lane rounds exactly as a lone float64 does, so the width changes no result.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamlearn.numerics import LANES

WIDE = 2 * LANES


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"lanes{width}")


register_model(_Lanes)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.DoubleType(), kind.width))
)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: a if isinstance(a, _Lanes) and a == b else None)
    lower_builtin(operation, _Lanes, _Lanes)(lambda context, builder, _, args: getattr(builder, instruction)(*args))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _fused(typing: Any, a: Any, b: Any, c: Any, negate: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y, z = args
        name = f"llvm.fma.v{a.width}f64" if isinstance(a, _Lanes) else "llvm.fma.f64"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type] * 3), name)
        return builder.call(function, [x, y, builder.fneg(z) if negate else z])

    return a(a, a, a), generate


def _spread(width: int, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), width), ir.Undefined)
        for lane in range(width):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return _Lanes(width)(types.float64), generate


def _total(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [builder.extract_element(args[0], ir.IntType(32)(lane)) for lane in range(lanes.width)]
        while half := len(terms) // 2:
            terms = list(map(builder.fadd, terms[:half], terms[half:]))
        return terms[0]

    return types.float64(lanes), generate


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, args[1:4])
    return builder.bitcast(first, args[4].type.as_pointer())


def _load(typing: Any, matrix: Any, row: Any, part: Any, column: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return like(matrix, types.intp, types.intp, types.intp, like), generate


def _store(typing: Any, matrix: Any, row: Any, part: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[4], _address(context, builder, signature, args), align=8)

    return types.void(matrix, types.intp, types.intp, types.intp, value), generate


fma = intrinsic(lambda typing, a, b, c: _fused(typing, a, b, c, negate=False))  # a·b + c, rounded once
fms = intrinsic(lambda typing, a, b, c: _fused(typing, a, b, c, negate=True))  # a·b − c, rounded once
spread = intrinsic(lambda typing, value: _spread(LANES, value))  # One number in every lane
spread_wide = intrinsic(lambda typing, value: _spread(WIDE, value))
total = intrinsic(_total)  # The sum of the lanes
load = intrinsic(_load)  # From matrix[row, part, column] on, of a C-ordered array, as many numbers as `like` holds
store = intrinsic(_store)
