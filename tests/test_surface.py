"""Every exported name, signature and option is pinned, so that none changes by accident.

After a deliberate change: `python -m tests.test_surface > tests/surface.txt`.
"""

import importlib
import inspect
import re
import sys
from pathlib import Path

import msgspec

from actors.cli import _COMMANDS

ROOT = Path(__file__).parent.parent


def modules():
    paths = [path for package in ("hookbus", "actors") for path in sorted((ROOT / package).rglob("*.py"))]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths]
    public = [name for name in names if "._" not in name and name != "hookbus.lowlevel"]
    return [importlib.import_module(name) for name in sorted(public, key=lambda name: name.count("."))]


def parameters(function):
    """Names, kinds and defaults: what a caller relies on."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    shown = str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))
    if given and (options := re.fullmatch(r"Unpack\[(\w+)]", str(given[-1].annotation))):
        shown += f"  # {', '.join(getattr(sys.modules[function.__module__], options[1]).__annotations__)}"
    return re.sub(r"<(?:[^<>]|<lambda>)* at 0x\w+>|\"[^\"]{80,}\"", "...", shown)  # An address or a prompt may change.


def is_ours(kind):
    return kind.__module__.partition(".")[0] in ("hookbus", "actors")


def describe(name, value, exported):
    if not inspect.isclass(value) or not is_ours(value):
        awaited = "async " * inspect.iscoroutinefunction(value)
        yield f"{awaited}{name}{parameters(value)}" if inspect.isfunction(value) else name
        return
    bases = [base for base in value.__mro__[1:] if base in exported]
    built = issubclass(value, msgspec.Struct) or is_ours(next(b for b in value.__mro__ if "__init__" in vars(b)))
    constructor = parameters(value) if built and not getattr(value, "_is_protocol", False) else ""
    yield " < ".join([f"class {name}{constructor}", *(base.__name__ for base in bases)])
    own = [base for base in reversed(value.__mro__) if is_ours(base) and base not in bases]
    members = {key: member for base in own for key, member in vars(base).items() if not key.startswith(("_", "test_"))}
    for key in sorted(members.keys() - set(getattr(value, "__struct_fields__", ()))):
        yield from describe(f"{name}.{key}", getattr(members[key], "__func__", members[key]), exported)


def commands():
    for name, command in _COMMANDS.commands.items():
        words = [
            each.opts[0] if each.param_type_name == "option" else each.human_readable_name for each in command.params
        ]
        yield " ".join(["$ hookbus", name, *(word.strip("[].") for word in words)])


def surface():
    values = {f"{m.__name__}.{name}": getattr(m, name) for m in modules() for name in getattr(m, "__all__", ())}
    classes = {value: name for name, value in reversed(values.items()) if inspect.isclass(value)}
    for name, value in values.items():
        yield from describe(name, value, classes) if not inspect.isclass(value) or classes[value] == name else [name]
    yield from commands()


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == (ROOT / "tests" / "surface.txt").read_text().splitlines()


def test_every_public_module_says_what_it_exports():
    assert [module.__name__ for module in modules() if not hasattr(module, "__all__")] == ["actors.bridges"]


if __name__ == "__main__":
    print(*surface(), sep="\n")
