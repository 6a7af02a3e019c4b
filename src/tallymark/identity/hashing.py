"""Hashes an agent or a scorer by following all of the user's code and data that it can reach."""

import ast
import gc
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from hashlib import blake2b
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal
from weakref import WeakKeyDictionary

from tallymark.core.describing import describe_value
from tallymark.core.secrets import is_secret_name, scrubber
from tallymark.core.values import encode_sorted, is_plain
from tallymark.identity import source
from tallymark.identity.files import hashes_of_files
from tallymark.identity.format_6 import hash_of_words
from tallymark.identity.insides import settings_inside
from tallymark.identity.source import nested_code

_DEEPEST = 40
_WRITTEN_OUT = ("decimal", "fractions", "operator", "datetime")
_SETTINGS = r"_?(model(_name|_settings)?|instructions?|system_prompts?|prompt|template|temperature)"
_MANY_ITEMS = 1000
_CALLED_BY_US = ("check", "precheck", "score", "ascore", "run", "__call__")
_PLAIN_OBJECTS = ("string", "argparse")
_LONGEST_PATH = 300
CACHED_FUNCTION = type(cache(len))
Subject = Literal["agent", "scorer", "state"]

_fingerprints: "WeakKeyDictionary[FunctionType, set[str]]" = WeakKeyDictionary()


def fingerprint(code: Any, instance: Any = None) -> str:
    """Return what a run records of a scorer's code, for `is_same_scorer` to compare."""
    found = f"{hash_of_words(code)}-{hash_of_code(code if instance is None else instance)}"
    if isinstance(code, FunctionType):
        _fingerprints.setdefault(code, set()).add(found)
    return found


def are_of_one_function(*fingerprints: Any) -> bool:
    """Tell whether one function in this process has had all these, as its data was changed."""
    return any(had.issuperset(fingerprints) for had in list(_fingerprints.values()))


def hash_of_code(code: Any, subject: Subject = "scorer") -> str:
    """Hash a function, class or object by its syntax tree, its helpers and the data they use.

    Its "state" also has its endpoints, its caches, and whatever it changes as it runs.
    """
    walk, described = _walked(lambda walk: walk.describe(code), subject)
    texts = sorted(text for texts in walk.code.values() for text in texts)
    return _hash([described, texts, sorted(walk.endpoints) * (subject == "state")])


def hashes_of_agent(agent: Any, params: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Return a hash of what an agent runs in each of the user's modules, and its endpoints.

    Of its own module, only what it uses counts, as that may also hold the call that starts the run.
    """

    def describe(walk: _Walk) -> Any:
        if not isinstance(agent, FunctionType):  # what makes a framework's agent is its statement
            walk.add_globals_that_hold(getattr(agent, "__self__", agent))
        return [walk.describe(v) for v in (agent, *params.values()) if not is_plain(v)]

    walk, described = _walked(describe, "agent")
    hashes = {module: _hash(sorted(texts)) for module, texts in sorted(walk.code.items())}
    urls = {os.environ[n] for n in os.environ if n.endswith(("_BASE_URL", "OPENAI_ENDPOINT"))}
    return hashes | {"": _hash(described)}, sorted(map(walk.scrub, urls | walk.endpoints))


def _walked(describe: Callable[["_Walk"], Any], subject: Subject) -> tuple["_Walk", Any]:
    """Walk twice if there is state, as a value may be met before the code that changes it."""
    described = describe(walk := _Walk(subject, set()))
    if walk.state:
        described = describe(walk := _Walk(subject, walk.state))
    code = (text for texts in walk.code.values() for text in texts)
    for name, found in hashes_of_files(walk.texts, walk.folders, walk.written, code).items():
        walk.code[name].add(found)
    return walk, described


def _hash(parts: Any) -> str:
    return blake2b(repr(parts).encode(errors="replace"), digest_size=8).hexdigest()


class _Walk:
    """Describes values in a way that is the same in every process, and gathers the code in them."""

    def __init__(self, subject: Subject, state: set[str]) -> None:
        self.state = state
        """The names of the variables and `.attributes` that the code changes as it runs."""
        self.texts, self.folders, self.written = set[str](), set[str](), set[str]()
        """What may be a path, the code's folders, and the names of the files that it writes."""
        self.code = defaultdict[str, set[str]](set)
        self.endpoints: set[str] = set()
        self.scrub = scrubber()
        self._is_agent, self._is_exact = subject == "agent", subject == "state"
        self._trees: dict[str, ast.Module] = {}
        self._seen: set[Any] = set()
        self._open: list[int] = []
        self._objects: dict[int, tuple[Any, str]] = {}
        self._used: set[str] = set(_CALLED_BY_US)
        self._texts: dict[CodeType, str] = {}

    def describe(self, value: Any) -> Any:
        """Return a value as nested lists of texts."""
        if type(value) is str:
            self.texts.update([value] * (len(value) < _LONGEST_PATH))
            if os.path.isabs(value) and os.path.exists(value):  # it differs between machines
                return "" if value in (os.getcwd(), *self.folders) else os.path.basename(value)
            return self.scrub(value)
        if type(value) in (bytes, int, float, bool, range, type(None)):
            return repr(value)
        if id(value) not in self._objects and len(self._open) < _DEEPEST:
            self._objects[id(value)] = (value, type(value).__name__)
            self._open.append(id(value))
            # A proxy may raise when it is looked at. It is then known by its type.
            with suppress(Exception):
                described = [self._class(type(value)), self._describe_object(value)]
                self._objects[id(value)] = (value, _hash(described))
            self._open.pop()
        return self._objects.get(id(value), (value, "too deep"))[1]

    def _describe_object(self, value: Any) -> Any:
        kind, describe = type(value), self.describe
        if kind.__module__ == "unittest.mock" or (kind is defaultdict and not self._is_exact):
            return None  # using them changes them
        if kind is CACHED_FUNCTION and self._is_exact and source.is_own_module(value.__module__):
            return list(map(describe, gc.get_referents(value)))  # its results are among them
        if isinstance(value, Enum):
            return [value.name, describe(value.value)]
        if isinstance(value, str | int | float):
            return str(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return [describe(value.__func__), describe(value.__self__)]
        if isinstance(value, partial):
            return [describe(value.func), describe(value.args), self._named(value.keywords)]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, property | cached_property):
            return describe(value.fget if isinstance(value, property) else value.func)
        if kind.__module__ == "builtins" and callable(value):  # such as `any`, or `PATTERN.search`
            return [value.__name__, describe(getattr(value, "__self__", None))]
        if isinstance(value, dict | list | tuple) and len(value) > _MANY_ITEMS:
            with suppress(TypeError):  # it is not plain data
                return blake2b(encode_sorted(value)).hexdigest()
        if isinstance(value, dict):
            return self._named(value)
        if isinstance(value, list | tuple | deque):
            return list(map(describe, list(value)))
        if isinstance(value, set | frozenset):
            return sorted(map(describe, list(value)), key=repr)
        if isinstance(value, os.PathLike):
            return describe(os.fspath(value))
        if (library := str(kind.__module__).partition(".")[0]) in _WRITTEN_OUT:
            is_moment = kind.__name__ == "datetime"  # an agent may note when it started
            return None if is_moment and self._is_agent else repr(value)
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if library in ("numpy", "pandas") and hasattr(kind, "__array__"):
            array = value.__array__()
            is_text = array.dtype.hasobject
            return describe(array.tolist()) if is_text else blake2b(array.tobytes()).hexdigest()
        return self._attributes(value, library)

    def _attributes(self, value: Any, library: str) -> Any:
        """Describe the user's objects and ours. Of another library's, only a model's settings."""
        kind, held = type(value), getattr(value, "__dict__", {})
        if isinstance(value, ModuleType):
            return None
        if library in ("openai", "anthropic") and hasattr(kind, "base_url"):
            self.endpoints.add(str(value.base_url))
        if hasattr(kind, "__tallymark_identity__"):
            parts = value.__tallymark_identity__()
            self.endpoints.update(filter(None, [parts.pop("endpoint", None)]))
            return self._named(parts)
        if "__wrapped__" in held:
            return self.describe(held["__wrapped__"])
        is_simple = library in _PLAIN_OBJECTS or kind is SimpleNamespace
        is_simple = is_simple or kind.__module__.startswith("tallymark.agents.")
        if not (is_simple or source.is_own_module(kind.__module__)):
            plain = [k for k in held if self._is_exact and k[0] != "_" and is_plain(held[k])]
            settings = {k: held[k] for k in held if k in plain or re.fullmatch(_SETTINGS, k)}
            inside = settings_inside(value) if self._is_exact else ()
            return [self._named(settings), sorted({repr(self.describe(one)) for one in inside})]
        slots = (*getattr(kind, "__slots__", ()), *getattr(kind, "__struct_fields__", ()))
        held = {name: getattr(value, name, None) for name in slots if name[:2] != "__"} | held
        cached = {name for name in held if isinstance(getattr(kind, name, None), cached_property)}
        kept = held.keys() - (() if self._is_exact else cached)
        return self._named({k: held[k] for k in held if k in kept and f".{k}" not in self.state})

    def _named(self, values: Mapping[Any, Any]) -> list[Any]:
        """A key that has been replaced does not make another agent or scorer."""
        return [
            [self.describe(name), self.describe(value)]
            for name, value in list(values.items())
            if not (type(name) is type(value) is str and len(value) >= 8 and is_secret_name(name))
        ]

    def _class(self, kind: type) -> str:
        for base in kind.__mro__:
            if source.is_own_module(base.__module__) and base not in self._seen:
                self._seen.add(base)
                self._add_class(base, vars(sys.modules[base.__module__]))
        return kind.__name__

    def _add_class(self, kind: type, names: dict[str, Any]) -> None:
        members = {name: getattr(one, "__func__", one) for name, one in vars(kind).items()}
        methods = {name: one for name, one in members.items() if isinstance(one, FunctionType)}
        for method in methods.values():
            self._used.update(
                name for code in nested_code(method.__code__) for name in code.co_names
            )
        # A setter that nothing here calls does not make a setting into state.
        described = [self._function(one, name in self._used) for name, one in methods.items()]
        hidden = {*methods, *(name for name in members if name.startswith(("__", "_abc")))}
        data = {k: v for k, v in members.items() if k not in hidden and f".{k}" not in self.state}
        self.code[_label(kind.__module__)].add(repr([described, self._named(data)]))
        for node in ast.walk(self._tree(names.get("__file__") or "", names)):
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                for field in (line for line in node.body if isinstance(line, ast.AnnAssign)):
                    self._add_statement(field, names)
                    if source.differs_by_process(field):
                        self.state.add(f".{ast.unparse(field.target)}")

    def _tree(self, path: str, names: dict[str, Any]) -> ast.Module:
        if path not in self._trees:
            self._trees[path] = source.tree_of_file(path, names)
        return self._trees[path]

    def _add_statement(self, tree: ast.AST, names: dict[str, Any]) -> None:
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self._add_code(tree, ast.unparse(tree), used, names)
        self._note_effects(tree, names)

    def _function(self, function: FunctionType, is_called: bool = True) -> Any:
        code, names = function.__code__, function.__globals__
        if not source.is_own_file(code.co_filename):
            return [function.__name__, self.describe(getattr(function, "__wrapped__", None))]
        tree = source.tree_of_function(code, self._tree(code.co_filename, names))
        if tree is None and code.co_filename == "<string>" and "." in function.__qualname__:
            return function.__name__  # a method that `dataclass` has written
        if tree is not None and function.__name__.endswith("init__"):
            for line in filter(source.differs_by_process, ast.walk(tree)):
                self.state |= source.changed_names(line)
        elif tree is not None and is_called and not self._is_exact:
            self.state |= source.changed_names(tree)
        if code not in self._texts:
            # A tool's docstring is its prompt.
            text = tree and source.text_of_tree(tree, docstrings=self._is_agent)
            self._texts[code] = text or repr(_compiled(code))
            self._used |= (used := {name for one in nested_code(code) for name in one.co_names})
            self._add_code(tree, self._texts[code], used, names)
        captured = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that is not assigned yet
                captured |= {} if name in self.state else {name: cell.cell_contents}
        described = self._named(captured)
        if tree is not None:
            self._note_effects(tree, names | captured)
        is_named = "<" not in function.__qualname__  # a lambda is known only by its text
        return [function.__name__ if is_named else self._texts[code], described]

    def _note_effects(self, tree: ast.AST, scope: dict[str, Any]) -> None:
        """Note the files that a function writes, and the variables that its helpers change."""
        for node in source.written_to(tree):
            path = scope.get(getattr(node, "id", ""), getattr(node, "value", None))
            if issubclass(type(path), str | os.PathLike):
                self.written.add(os.path.basename(path))  # type: ignore[arg-type]
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            if type(helper := scope.get(source.called(call))) is FunctionType:
                given = zip(helper.__code__.co_varnames, call.args, strict=False)
                changed = [one for name, one in given if name in self.state]
                self.state |= {one.id for one in changed if isinstance(one, ast.Name)}

    def _add_code(
        self, tree: ast.AST | None, text: str, used: set[str], names: dict[str, Any]
    ) -> None:
        """Add a function or a statement, and the globals that it uses."""
        self.folders.add(os.path.dirname(os.path.abspath(names.get("__file__") or "_")))
        if tree is not None:
            self.texts.update(source.texts_in(tree))
            package = names.get("__package__") or ""
            self._add_imports(tree, package, not isinstance(tree, ast.Import | ast.ImportFrom))
            for name, _ in source.own_imports(tree, package) if self._is_exact else ():
                self._add_attributes(import_module(name), used)
        if "environ" in text or "getenv" in text:
            named = re.findall(r"'([A-Z\d_]*(?:URL|ENDPOINT|MODEL|PROMPT)[A-Z\d_]*)'", text)
            self.endpoints.update(os.environ[name] for name in named if name in os.environ)
        self.code[_label(names.get("__name__"))].add(text)
        for name in sorted(used):
            self._add_global(name, names, used)

    def _add_global(self, name: str, names: dict[str, Any], used: set[str]) -> None:
        if name not in names or name.startswith("__"):
            return
        value, is_new = names[name], (id(names), name) not in self._seen
        self._seen.add((id(names), name))
        module = self._tree(names.get("__file__") or "", names)
        made = list(source.statements_that_make(name, module.body)) if is_new else []
        # Of state, and of a value that is another in each process, only its statements count.
        is_state = name in self.state or any(map(source.differs_by_process, made))
        if type(value) is ModuleType:
            self._add_attributes(value, used)
        elif is_new and not is_state:
            described = repr(self._named({name: value}))
            self.code[_label(names.get("__name__"))].add(described)
        for statement in made:
            if self._is_agent or not isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_statement(statement, names)

    def _add_attributes(self, module: ModuleType, used: set[str]) -> None:
        if source.is_own_module(module.__name__) and id(module) not in self._open:
            self._open.append(id(module))
            for attribute in sorted(used):
                self._add_global(attribute, vars(module), used)
            self._open.pop()

    def add_globals_that_hold(self, value: Any) -> None:
        """Add the code that made an object, if one of the user's modules has it as a global."""
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and source.is_own_module(name):
                for key in [key for key, held in list(vars(module).items()) if held is value]:
                    self._add_global(key, vars(module), set())

    def _add_imports(self, tree: ast.AST, package: str, is_late: bool = False) -> None:
        """Add whole modules. If they are imported late, their values cannot show what they read."""
        for name, path in source.own_imports(tree, package):
            if path not in self._seen:
                self._seen.add(path)
                whole = source.tree_of_file(path)
                self.code[name].add(source.text_of_tree(whole, docstrings=True))
                self.texts.update(source.texts_in(whole) if is_late else ())
                is_package = os.path.basename(path) == "__init__.py"
                self._add_imports(whole, name if is_package else name.rpartition(".")[0])


def _label(module: Any) -> str:
    """A file has the same name as a script and as a module."""
    path = getattr(sys.modules.get(module), "__file__", None) if module == "__main__" else None
    return os.path.splitext(os.path.basename(path))[0] if path else str(module)


def _compiled(code: CodeType) -> list[Any]:
    """Describe code that has no source, as when it was typed at a prompt."""
    return [(one.co_code, one.co_names, describe_value(one.co_consts)) for one in nested_code(code)]
