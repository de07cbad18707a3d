"""A MkDocs hook: it writes the API reference from each public module's `__all__`, and warns of what is missing."""

import importlib
import inspect
import logging
from pathlib import Path

from mkdocs.structure.files import File

from actors.journal import Store

ROOT = Path(__file__).parent.parent
log = logging.getLogger("mkdocs.reference")


def public_modules():
    paths = [path for package in ("hookbus", "actors") for path in sorted((ROOT / package).rglob("*.py"))]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths]
    names.sort(key=lambda name: name.count("."))
    return [importlib.import_module(name) for name in names if "._" not in name and name != "hookbus.lowlevel"]


def pages():
    """Each name is listed once, under its shortest import path."""
    listed = set()
    for module in public_modules():
        names = [name for name in getattr(module, "__all__", ()) if (name, id(getattr(module, name))) not in listed]
        listed.update((name, id(getattr(module, name))) for name in names)
        if names:
            yield module, names


def on_config(config):
    config.nav.append({"API": [{module.__name__: f"api/{module.__name__}.md"} for module, _ in pages()]})


def on_files(files, config):
    for module, names in pages():
        blocks = [f"# `{module.__name__}`", module.__doc__, *(f"::: {source_of(module, name)}" for name in names)]
        files.append(File.generated(config, f"api/{module.__name__}.md", content="\n\n".join(blocks)))


def source_of(module, name):
    """`actors.tool` is a function and a module, so a name goes by where it is defined."""
    value = getattr(module, name)
    if inspect.isfunction(value) and value.__name__ == name:
        return f"{value.__module__}.{name}"
    return f"{module.__name__}.{name}"


def on_post_build(config):
    handler = config.plugins["mkdocstrings"].get_handler("python")
    for module, names in pages():
        for name in names:
            found = handler.collect(source_of(module, name), handler.get_options({}))
            for each in (found, *(member for member in found.members.values() if is_method(found, member))):
                if not each.docstring and not is_documented_above(found, each):
                    log.warning("%s has no docstring, so the reference says nothing about it.", each.path)


def is_method(owner, member):
    callable = member.is_function or "property" in member.labels
    return owner.is_class and callable and not member.name.startswith(("_", "test_"))


def is_documented_above(owner, member):
    """An override needs no words of its own, and nor does a method of the `Store` protocol."""
    if member is owner:
        return False
    above = [base.members[member.name].docstring for base in owner.mro() if member.name in base.members]
    return any(above) or (owner.name.endswith("Store") and member.name in vars(Store))
