"""Finds the syntax trees of the user's own code, and what those trees import and change."""

import ast
import linecache
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from copy import copy
from functools import lru_cache
from importlib.machinery import PathFinder
from types import CodeType
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OUR_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STARTED_AT = time.time()
_OF_THIS_PROCESS = (
    r"\b(time|monotonic|perf_counter|now|uuid4|getpid|mkdtemp|token_hex)\b[(),]|__file__"
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CHANGING_METHODS = frozenset(
    {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "clear"}
    | {"pop", "popleft", "popitem", "remove", "discard", "put", "put_nowait"}
)


def is_own_file(path: Any) -> bool:
    """Tell the user's code from that of Python, of Tallymark and of installed packages."""
    if not isinstance(path, str) or path.startswith((_STANDARD_LIBRARY, _OUR_PACKAGE, "<frozen")):
        return False
    return f"-packages{os.sep}" not in path


def is_own_module(name: Any) -> bool:
    """Tell whether an imported module is the user's. A script or a notebook always is."""
    return name == "__main__" or is_own_file(getattr(sys.modules.get(name), "__file__", None))


def tree_of_file(path: str, names: dict[str, Any] | None = None) -> ast.Module:
    """Parse a file or a notebook's cell. One that cannot be read gives an empty tree."""
    linecache.checkcache(path)
    return _parsed("".join(linecache.getlines(path, names)))


@lru_cache(maxsize=256)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def tree_of_function(code: CodeType, tree: ast.Module) -> ast.AST | None:
    """Return the definition in a file's tree that a function was compiled from, if it is there."""
    path = code.co_filename
    is_new = os.path.exists(path) and os.path.getmtime(path) >= _STARTED_AT
    if is_new and code not in _code_in(tree, path):  # it was edited after it was imported
        return None
    found = _functions(tree).get((code.co_firstlineno, code.co_name), [])
    if len(found) > 1:  # of several lambdas on a line, the last to begin before its instructions
        start = min(((a, b) for a, _, b, end in code.co_positions() if a and b and end), default=())
        found = [node for node in found if (node.lineno, node.col_offset) <= start] or found
    return max(found, key=lambda node: (node.lineno, node.col_offset), default=None)


@lru_cache(maxsize=256)
def _functions(tree: ast.Module) -> dict[tuple[int, str], list[Any]]:
    """Return a file's functions by their first lines and their names."""
    found: dict[tuple[int, str], list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    return found


@lru_cache(maxsize=256)
def _code_in(tree: ast.Module, path: str) -> set[CodeType]:
    try:
        return set(nested_code(compile(tree, path, "exec", dont_inherit=True)))
    except SyntaxError:
        return set()


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of all the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def text_of_tree(tree: ast.AST, *, docstrings: bool) -> str:
    """Write a tree in one fixed way, which has no comments and none of its author's layout."""
    if not docstrings and isinstance(tree, _DEFINITIONS) and ast.get_docstring(tree) is not None:
        tree = copy(tree)
        tree.body = tree.body[1:]
    return ast.unparse(tree)


def changed_names(tree: ast.AST) -> set[str]:
    """Name the variables, and the `.attributes`, that some code changes as it runs.

    These hold its state, such as a count or a cache, which is no part of what the code is.
    """
    changed: set[str] = set()
    for node in ast.walk(tree):
        holder: Any = None
        if isinstance(node, ast.Global | ast.Nonlocal):
            changed.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            is_changing = getattr(node, "attr", "") in _CHANGING_METHODS
            if not isinstance(node.ctx, ast.Load):
                holder = node
            elif is_changing:
                holder = node.value
        elif isinstance(node, ast.Call) and called(node).startswith(
            ("heappu", "insort", "shuffle")
        ):
            holder = next(iter(node.args), None)
        while isinstance(holder, ast.Subscript):
            holder = holder.value
        if isinstance(holder, ast.Name | ast.Attribute):
            changed.add(holder.id if isinstance(holder, ast.Name) else f".{holder.attr}")
    return changed


def written_to(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield every node of the expressions that say which files some code writes."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        modes = [text for one in (*call.args, *call.keywords) for text in texts_in(one)]
        is_opened = called(call) == "open" and any(re.fullmatch("[awx][bt+]*", m) for m in modes)
        if is_opened or called(call).endswith(("write_text", "write_bytes", "FileHandler")):
            is_argument = isinstance(call.func, ast.Name) or called(call).endswith("Handler")
            yield from ast.walk(call.args[0] if is_argument and call.args else call.func)


def called(call: ast.Call) -> str:
    """Return the name of the function or method that is called."""
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))


def differs_by_process(tree: ast.AST) -> bool:
    """Tell whether a statement makes a value of the time, a random id or its own file's place."""
    text = ast.unparse(tree) if isinstance(tree, ast.Assign | ast.AnnAssign) else ""
    return bool(re.search(_OF_THIS_PROCESS, text)) and not re.search(r"read\w*\(|load\w*\(", text)


def statements_that_make(name: str, body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield a module's statements that import, assign or build up one of its globals."""
    for node in body:
        if isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from statements_that_make(name, ast.iter_child_nodes(node))
        elif isinstance(node, ast.For | ast.While):
            yield from [node] if any(statements_that_make(name, node.body)) else ()
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) in (name, "*"):
                    only_this = copy(node)
                    only_this.names = [alias]
                    yield only_this
        elif isinstance(node, ast.stmt):
            made = [*getattr(node, "targets", ()), getattr(node, "target", None)]
            if isinstance(node, ast.Expr):  # as `graph.add_node(…)` does
                made = [node.value]
            elif isinstance(node, _DEFINITIONS):  # as `@agent.tool` does
                made = [one for one in node.decorator_list if not isinstance(one, ast.Name)]
            if any(name in _root_names(target) for target in made):
                yield node


def _root_names(node: Any) -> list[str]:
    if isinstance(node, ast.Tuple | ast.List):
        return [name for item in node.elts for name in _root_names(item)]
    if isinstance(node, ast.Call):
        return _root_names(node.func) if isinstance(node.func, ast.Attribute) else []
    if isinstance(node, ast.Attribute | ast.Subscript):
        return _root_names(node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def own_imports(tree: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the file of each module of the user's that a tree imports.

    Nothing is imported, so the answer does not depend on what has run so far.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            start = package.rsplit(".", level - 1)[0] if level else ""
            for alias in node.names:
                steps = (start, getattr(node, "module", None), alias.name)
                yield from _files_along(".".join(filter(None, steps)).split("."))
        elif isinstance(node, ast.Call) and called(node) == "import_module":
            for name in texts_in(node):
                yield from _files_along(name.split("."))


def texts_in(tree: ast.AST) -> list[str]:
    """Return the texts that are written out in some code."""
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _files_along(steps: list[str]) -> Iterator[tuple[str, str]]:
    folders = None
    for end in range(1, len(steps) + 1):
        name = ".".join(steps[:end])
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None and (end == 1 or folders):
            spec = PathFinder.find_spec(steps[end - 1], folders)
        if spec is None or not is_own_file(spec.origin or ""):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield name, spec.origin
        folders = list(spec.submodule_search_locations or ())
