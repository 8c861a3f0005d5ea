"""Parses the text form of a graph. docs/models.md describes it."""

import ast
import re
import warnings
from difflib import get_close_matches
from typing import Any

import numpy as np

from engine.errors import GlassrunError, ModelError
from engine.frontend.builder import GraphBuilder
from engine.ir import Array, Graph, Operand
from engine.ops.onnx_schema import operator_names, schema_of
from engine.shapes.propagation import CHECK_THE_EXPORT

VERSION = 1
LONGEST_LINE = 2000

DTYPES = {
    name: np.dtype(name)
    for name in ("bool", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}
RESERVED = {"inf", "nan", "none", "positive", "random", *DTYPES}
# Word processors replace quotes, hyphens and spaces with these characters.
TYPOGRAPHY = str.maketrans("“”‘’−–\u00a0", "\"\"''-- ", "\ufeff\u200b\x1a")  # noqa: RUF001


def parse(text: str, name: str = "graph") -> Graph:
    """The graph that the text describes. Any mistake is a ModelError that names its line."""
    parser = _TextParser(GraphBuilder(name))
    for number, line in enumerate(text.translate(TYPOGRAPHY).splitlines(), start=1):
        try:
            parser.statement(line.strip())
        except GlassrunError as error:
            raise ModelError(f"Line {number}: {error}".removesuffix(f" {CHECK_THE_EXPORT}")) from error
        except RecursionError as error:
            raise ModelError(f"Line {number}: It is nested too deeply. Write one operation a line.") from error
    if not parser.outputs:
        raise ModelError("The graph has no output. End it with a line such as `output y`.")
    return parser.builder.finish(*parser.outputs)


class _TextParser:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.names: dict[str, Operand] = {}
        self.outputs: list[Operand] = []

    def statement(self, line: str) -> None:
        if not line or line.startswith("#"):
            return
        if len(line) > LONGEST_LINE:
            raise ModelError(f"It is longer than {LONGEST_LINE:,} characters. Write weights as random[...].")
        declaration = re.fullmatch(r"(input|output|version)\s+([^\s=,].*)", line, re.IGNORECASE)
        word, rest = (declaration[1].lower(), declaration[2]) if declaration else ("", line)
        match word, _syntax(rest):
            case "version", ast.Expr(ast.Constant(int(version))):
                if version > VERSION:
                    raise ModelError(f"This is version {version} of the text form. Upgrade Glassrun to read it.")
            case "input", ast.AnnAssign(ast.Name(name), ast.Subscript(ast.Name(dtype), extents), None):
                self._check_new([name])
                self.names[name] = self.builder.input(name, _extents(extents), _dtype(dtype))
            case "input", _:
                raise ModelError("Write an input as `input x: float32[1,3,32,32]`.")
            case "output", ast.Expr(names):
                self.outputs += [self._known(name) for name in _names(names)]
            case "", ast.Assign([names], ast.Call() as call) if ast.unparse(call.func) not in DTYPES:
                self._operation(_names(names), call)
            case "", ast.Assign([ast.Name(name)], value):
                self._check_new([name])
                self.names[name] = self._constant(value, name)
            case _:
                raise ModelError("Expected `input x: float32[1,8]`, `y = Relu(x)` or `output y`.")

    def _operation(self, outputs: list[str], call: ast.Call) -> None:
        type = ast.unparse(call.func)
        attributes = {str(given.arg): _literal(given.value) for given in call.keywords}
        if len(attributes) < len(call.keywords):
            raise ModelError("It gives an attribute twice. Leave one out.")
        _check_operator(type, attributes)
        self._check_new(outputs)
        inputs = [self._argument(argument) for argument in call.args]
        self.names.update(zip(outputs, self.builder.op_with_outputs(type, inputs, outputs, **attributes), strict=True))

    def _argument(self, argument: ast.expr) -> Operand | None:
        match argument:
            case ast.Name("none") | ast.Constant(None):
                return None
            case ast.Name(name) if name not in RESERVED:
                return self._known(name)
        return self._constant(argument, "")

    def _constant(self, value: ast.expr, name: str) -> Operand:
        match value:
            case ast.Subscript(ast.Name("random"), extents):
                return self.builder.weights(*_extents(extents), name=name)
            case ast.Subscript(ast.Name("positive"), extents):
                return self.builder.weights(*_extents(extents), name=name, positive=True)
            case ast.Call(ast.Name(dtype), [literal], []) if dtype in DTYPES:
                return self.builder.constant(_typed(literal, DTYPES[dtype]), name)
        return self.builder.constant(_literal(value), name)

    def _known(self, name: str) -> Operand:
        if name not in self.names:
            raise ModelError(f"{name!r} is not defined above this line.{_suggestion(name, list(self.names))}")
        return self.names[name]

    def _check_new(self, names: list[str]) -> None:
        for position, name in enumerate(names):
            if name in RESERVED:
                raise ModelError(f"{name!r} is a reserved word. Choose another name.")
            if name in self.names or name in names[:position]:
                raise ModelError(
                    f"{name!r} is already defined, and a name can be defined only once. Choose another name."
                )


def _syntax(source: str) -> ast.stmt | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(re.sub(r"(?<=\w)\[\s*\]", "[()]", source)).body  # float32[] is a scalar
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ModelError(f"Cannot read `{source[:80]}`: {getattr(error, 'msg', error)}.") from error
    return statements[0] if len(statements) == 1 else None


def _items(expression: ast.expr) -> list[ast.expr]:
    return expression.elts if isinstance(expression, ast.Tuple) else [expression]


def _names(expression: ast.expr) -> list[str]:
    names = [item.id for item in _items(expression) if isinstance(item, ast.Name)]
    if not names or len(names) != len(_items(expression)):
        raise ModelError("Expected one name, or several with commas between them.")
    return names


def _extents(expression: ast.expr) -> list[Any]:
    return [item.id if isinstance(item, ast.Name) else _literal(item) for item in _items(expression)]


def _dtype(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise ModelError(f"There is no dtype called {name!r}. Choose from {', '.join(DTYPES)}.")
    return DTYPES[name]


def _typed(literal: ast.expr, dtype: np.dtype[Any]) -> Array:
    try:
        array = np.array(_literal(literal), dtype)
        if dtype.kind != "f" and array.tolist() != _literal(literal):
            raise ValueError("that type cannot hold its values")
    except (ValueError, OverflowError) as error:
        raise ModelError(f"{ast.unparse(literal)} is not a {dtype} array: {error}.") from error
    return array


def _literal(expression: ast.expr) -> Any:
    match expression:
        case ast.Constant(int() | float() | str() as value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) | ast.Name("inf") as number):
            return -_literal(number)
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Call():
            raise ModelError("Give each operation a line and a name of its own.")
    raise ModelError('Expected a number, a "string" or a [list] of them.')


def _check_operator(type: str, attributes: dict[str, Any]) -> None:
    if not re.fullmatch(r"[\w.]+", type):
        raise ModelError("Expected an operator's name, such as Relu, after the `=`.")
    schema = schema_of(type)
    if schema is None:
        if "." not in type:  # with a domain, it is a custom operator on purpose
            raise ModelError(f"ONNX has no operator called {type!r}.{_suggestion(type, operator_names())}")
        return
    for name in attributes.keys() - schema.attributes.keys():
        raise ModelError(f"{type} has no attribute {name!r}. It has: {', '.join(sorted(schema.attributes)) or 'none'}.")


def _suggestion(name: str, choices: list[str]) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""
