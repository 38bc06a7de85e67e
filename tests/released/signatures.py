"""Lists the public names and their parameters. To record them at a release, see docs/architecture.md."""

import ast
import functools
import importlib
import inspect
import json
import operator
import sys
import textwrap
import typing
from collections.abc import Iterator
from typing import Any

import typer
from released.compatibility import EITHER, KEYWORD, POSITIONAL, Parameter, Surface

import halotile as ht
from halotile.cli import app

# Their constructors take the compiler's own objects. Users get them from te's functions.
MADE_BY_FUNCTIONS = {
    f"halotile.te.{n}" for n in ("Expr", "Function", "IterVar", "Schedule", "Stage", "Tensor")
}
MOST_STEPS = 2  # How far results of results are followed.


class Listing:
    """An internal class that a public function returns is listed by that route, so it may move or be renamed.

    A release promises what halotile itself defines. With ``everything``, the listing also has each other way
    to keep such a promise: a member inherited from torch, or a result whose class has become public.
    """

    def __init__(self, everything: bool) -> None:
        self.everything = everything
        self.surface: Surface = {}
        self.public = dict(public_names())

    def build(self) -> Surface:
        for name, member in self.public.items():
            if inspect.isclass(member):
                self.add_class(name, member)
            elif callable(member):
                self.add_function(name, member)
            else:
                self.surface[name] = None
        # No annotation leads to these two.
        self.add_members("halotile.elementwise()", type(ht.elementwise(operator.neg)), steps=1)
        self.add_members("halotile.te.Tensor.op", type(ht.te.placeholder((1,)).op), steps=1)
        return self.surface | dict(commands())

    def add_class(self, name: str, cls: type) -> None:
        has_constructor = any(inspect.isfunction(getattr(cls, hook)) for hook in ("__init__", "__new__"))
        self.surface[name] = parameters(cls) if has_constructor and name not in MADE_BY_FUNCTIONS else None
        for base in cls.__mro__[1:-1]:  # `except` and isinstance rely on these.
            is_foreign = not is_ours(base) and not base.__name__.startswith("_")
            is_direct = any(base in own.__bases__ for own in cls.__mro__ if is_ours(own))
            if self.is_public(base) or (is_foreign and (is_direct or self.everything)):
                self.surface[f"{name} is a {base.__name__}"] = None
        self.add_members(name, cls, steps=0)

    def add_function(self, name: str, function: Any) -> None:
        self.surface[name] = parameters(function)
        self.add_results(f"{name}()", hints(function).get("return"), steps=0)

    def add_members(self, owner: str, cls: type, steps: int) -> None:
        for name in self.member_names(cls):
            route, member = f"{owner}.{name}", inspect.getattr_static(cls, name, None)
            if name.startswith("_") and name != "__call__":
                self.surface[route] = None  # An operator's parameters are Python's business.
            elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                method = getattr(cls, name)
                own = parameters(method)
                self.surface[route] = own[1:] if inspect.isfunction(member) else own  # Without self.
                self.add_results(f"{route}()", hints(method).get("return"), steps)
            else:
                self.surface[route] = None
                getter = getattr(member, "fget", None) or getattr(member, "func", None)
                self.add_results(
                    route, hints(getter).get("return") if getter else hints(cls).get(name), steps
                )

    def add_results(self, route: str, annotation: Any, steps: int) -> None:
        for cls in classes_in(annotation):
            if is_ours(cls) and steps < MOST_STEPS and (self.everything or not self.is_public(cls)):
                self.add_members(route, cls, steps + 1)

    def member_names(self, cls: type) -> list[str]:
        names: set[str] = set()
        for base in cls.__mro__[:-1]:
            if is_ours(base):
                names |= {*vars(base), *inspect.get_annotations(base), *assigned_to_self(base)}
            elif self.everything:
                names |= {*vars(base), *inspect.get_annotations(base)}
        return sorted(name for name in names if not name.startswith("_") or is_operator(name))

    def is_public(self, cls: type) -> bool:
        return any(cls is member for member in self.public.values())


def public_names() -> Iterator[tuple[str, Any]]:
    listed = [member for name in ht.__all__ if inspect.ismodule(member := getattr(ht, name))]
    for module in (ht, *listed, ht.torch, ht.sklearn):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    ht.torch.install_as_causal_conv1d()  # This changes the whole process, so tests start one for it.
    for module_name in sorted(name for name in sys.modules if name.partition(".")[0] == "causal_conv1d"):
        for name, member in inspect.getmembers(importlib.import_module(module_name), callable):
            if not name.startswith("_"):
                yield f"{module_name}.{name}", member


def commands() -> Iterator[tuple[str, list[Parameter] | None]]:
    """A command is listed like a function: its arguments go by position, and its flags by name."""
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments: list[Parameter] = []
        flags: list[Parameter] = []
        for own in command.params:
            default = None if own.required else repr(own.default)
            if own.param_type_name == "argument":
                labels = [f"argument {len(arguments) + 1}"]
                arguments.append(Parameter(own.name, POSITIONAL, default))
            else:
                labels = [
                    flag if own.is_flag else f"{flag} VALUE" for flag in (*own.opts, *own.secondary_opts)
                ]
                flags += [Parameter(label, KEYWORD, default) for label in labels]
            if own.multiple or own.nargs == -1:
                yield from ((f"halotile {name}: {label} repeats", None) for label in labels)
        yield f"halotile {name}", arguments + flags


def parameters(function: Any) -> list[Parameter]:
    kinds = {"POSITIONAL_ONLY": POSITIONAL, "POSITIONAL_OR_KEYWORD": EITHER, "KEYWORD_ONLY": KEYWORD}
    kinds |= {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        Parameter(own.name, kinds[own.kind.name], None if own.default is own.empty else repr(own.default))
        for own in inspect.signature(function).parameters.values()
    ]


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "halotile"


def is_operator(name: str) -> bool:
    """Such as __add__, __radd__, __getitem__ and __call__."""
    spellings = name, name.replace("__r", "__", 1)
    return name.endswith("__") and any(inspect.isbuiltin(vars(operator).get(own)) for own in spellings)


def hints(annotated: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(annotated)
    except (NameError, TypeError):  # An annotation names what only the type checker imports.
        return {}


def classes_in(annotation: Any) -> Iterator[type]:
    """For ``list[Finding] | None``, Finding and NoneType."""
    if inner := typing.get_args(annotation):
        for part in inner:
            yield from classes_in(part)
    elif inspect.isclass(annotation):
        yield annotation


@functools.cache
def assigned_to_self(cls: type) -> set[str]:
    """The attributes that instances have, and the class doesn't show."""
    names = set()
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                names.add(name)
    return names


if __name__ == "__main__":
    surface = Listing(everything="--everything" in sys.argv).build()
    # One line a name, so that a change reads well in a diff.
    print("{\n" + ",\n".join(f"{json.dumps(n)}: {json.dumps(surface[n])}" for n in sorted(surface)) + "\n}")
