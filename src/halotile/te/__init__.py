"""Tensor expressions, with TVM's names. A schedule is proved right, or refused with a witness."""

from halotile.te.building import Function, build, lower
from halotile.te.expr import Expr
from halotile.te.functions import abs, acos, all, any, asin, atan, cast, ceil, const, cos, cosh, erf, exp, exp2, floor, floordiv, floormod, if_then_else, indexdiv, indexmod, isnan, log, log1p, log2, log10, max, max_value, min, min_value, power, round, rsqrt, sigmoid, sin, sinh, sqrt, sum, tan, tanh, trunc
from halotile.te.schedule import Schedule, Stage, create_schedule
from halotile.te.tensor import IterVar, Tensor, compute, placeholder, reduce_axis, thread_axis, var

__all__ = ['Expr', 'Function', 'IterVar', 'Schedule', 'Stage', 'Tensor', 'abs', 'acos', 'all', 'any', 'asin', 'atan', 'build', 'cast', 'ceil', 'compute', 'const', 'cos', 'cosh', 'create_schedule', 'erf', 'exp', 'exp2', 'floor', 'floordiv', 'floormod', 'if_then_else', 'indexdiv', 'indexmod', 'isnan', 'log', 'log10', 'log1p', 'log2', 'lower', 'max', 'max_value', 'min', 'min_value', 'placeholder', 'power', 'reduce_axis', 'round', 'rsqrt', 'sigmoid', 'sin', 'sinh', 'sqrt', 'sum', 'tan', 'tanh', 'thread_axis', 'trunc', 'var']
