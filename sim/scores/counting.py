"""Counts the operations that a function really carries out, in NumPy and in `keras.ops` alike.

NumPy's operators cannot be intercepted from outside. So one run finds the Python functions involved, and for
another their code is swapped for a copy in which every operator and call reports its operands to a tally.
"""

import ast
import copy
import functools
import gc
import linecache
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from .prices import is_number, price

_HOOK = "__csiloop_counted__"
# Calls into these are priced whole. Any other Python code is followed into.
_NUMERIC = ("numpy", "scipy", "math", "_operator", "tensorflow", "jax", "jaxlib", "torch")
_KERAS_NUMERIC = ("keras.src.ops.", "keras.src.backend.", "keras.src.activations.")
_PLUMBING = {*sys.stdlib_module_names, *_NUMERIC, "keras", "optree", "ml_dtypes", "google", "absl", "pydantic"}
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.BitXor: "xor", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq",
    ast.NotEq: "ne",
}  # fmt: skip


@dataclass
class Tally:
    """The real operations counted, and the names of any calls whose work could not be."""

    operations: float = 0
    uncounted: set[str] = field(default_factory=set)


_tally: ContextVar[Tally | None] = ContextVar("tally", default=None)
_one_at_a_time = threading.Lock()


def count_operations(*runs: Callable[[], Any]) -> list[Tally]:
    """A tally for each run. The first is rehearsed, to fill its caches and find the code that all go through."""
    with _one_at_a_time:
        counting = {code: _counting_copies(code.co_filename).get(code) for code in _executed_code(runs[0])}
        without_source = {code.co_qualname for code, rewritten in counting.items() if rewritten is None}
        tallies = [Tally(uncounted=set(without_source)) for _ in runs]
        originals = {f: f.__code__ for f in gc.get_referrers(*counting) if isinstance(f, FunctionType)}
        try:
            for function, code in originals.items():
                function.__globals__[_HOOK] = _Hook
                function.__code__ = counting.get(code) or code
            for run, tally in zip(runs, tallies, strict=True):
                _tally.set(tally)
                run()
        finally:
            _tally.set(None)
            for function, code in originals.items():
                function.__code__ = code
    return tallies


def _executed_code(run: Callable[[], Any]) -> list[CodeType]:
    modules: dict[CodeType, str] = {}

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            modules[frame.f_code] = frame.f_globals.get("__name__") or ""

    # A first call may import, trace and fill caches, which is slow to watch and never happens again.
    run()
    profiler = sys.getprofile()
    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(profiler)
    # Code without a file, such as a dataclass's constructor, is generated and does no arithmetic.
    return [code for code, module in modules.items() if _is_followed(module) and code.co_filename != "<string>"]


def _is_numeric(module: str) -> bool:
    return module.partition(".")[0] in _NUMERIC or module.startswith(_KERAS_NUMERIC)


def _is_followed(module: str) -> bool:
    if module.startswith("keras.src.layers."):
        return module.count(".") > 3  # the layers themselves, not their base class
    return module.partition(".")[0] not in _PLUMBING


class _Hook:
    """What the rewritten code calls."""

    index = np.s_

    @staticmethod
    def operate(name: str, left: Any, right: Any) -> Any:
        result = getattr(operator, name)(left, right)
        if is_number(result):
            _charge(name, (left, right), {}, result)
        return result

    @staticmethod
    def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", type(function).__name__)
        module = getattr(function, "__module__", None) or type(owner).__module__
        if isinstance(owner, np.ufunc) and name in ("outer", "at"):
            _charge(owner.__name__, args, keywords, result if name == "outer" else args[-1])
        elif hasattr(owner, "shape") and _is_numeric(type(owner).__module__):
            _charge(name, (owner, *args), keywords, result)
        elif _is_numeric(module) or isinstance(function, np.ufunc) or function is abs:
            _charge(name, args, keywords, result)
        elif name.startswith("predict") or hasattr(function, "get_concrete_function"):
            _charge(f"the compiled {name}", args, keywords, result)
        return result


def _charge(name: str, args: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
    if (tally := _tally.get()) is None:
        return
    operations = price(name, args, keywords, result)
    if operations is not None:
        tally.operations += operations
    elif is_number(result[0] if isinstance(result, tuple | list) and result else result):
        tally.uncounted.add(name)


class _Rewriter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _operation(_OPERATORS[type(node.op)], node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.ops[0])) if len(node.ops) == 1 else None
        return _operation(name, node.left, node.comparators[0]) if name else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        # These look at their caller's frame.
        if isinstance(node.func, ast.Name) and node.func.id in ("super", "locals", "globals", "vars"):
            return node
        return ast.Call(_hook("call"), [node.func, *node.args], node.keywords)

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        self.generic_visit(node)
        target, steps = node.target, list[ast.AST]()

        def once(name: str, value: ast.expr) -> ast.Name:
            steps.append(ast.Assign([ast.Name(name, ast.Store())], value))
            return ast.Name(name, ast.Load())

        if not isinstance(target, ast.Name):
            target.value = once("__target__", target.value)
        if isinstance(target, ast.Subscript):
            target.slice = once("__place__", ast.Subscript(_hook("index"), target.slice, ast.Load()))
        old = copy.copy(target)
        old.ctx = ast.Load()
        new = _operation(f"i{_OPERATORS[type(node.op)].rstrip('_')}", old, node.value)
        return [*steps, ast.Assign([target], new)]


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(_HOOK, ast.Load()), name, ast.Load())


def _operation(name: str, left: ast.expr, right: ast.expr) -> ast.expr:
    return ast.Call(_hook("operate"), [ast.Constant(name), left, right], [])


@functools.cache
def _counting_copies(filename: str) -> dict[CodeType, CodeType]:
    """Each function of a source file as it stands, and as rewritten. Code objects compare by content."""
    source = "".join(linecache.getlines(filename))
    trees = (ast.parse(source), ast.fix_missing_locations(_Rewriter().visit(ast.parse(source))))
    plain, counting = (_nested(compile(tree, filename, "exec", dont_inherit=True)) for tree in trees)
    return dict(zip(plain, counting, strict=True))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
