"""A file imports only what stands above it, and `actors` only the public names of `hookbus`."""

import ast
import graphlib
import importlib
import importlib.util
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("hookbus", "actors")
    for path in sorted((ROOT / package).rglob("*.py"))
}
LAYERS = [
    "hookbus._loop.*",
    "hookbus._messages hookbus._errors hookbus._history",
    "hookbus._actors.budget hookbus._actors.envelope hookbus._actors.mailbox",
    "hookbus._actors.shutdown hookbus._routes",
    "hookbus.*questions hookbus._slots hookbus._event hookbus._events hookbus._records",
    "hookbus._handlers hookbus._reports hookbus._delivery hookbus._observers hookbus._dispatch hookbus._scope",
    "hookbus._actors.*",
    "hookbus.*",
    "actors._errors actors._accounts actors._extras actors._follow_ups actors._json_schema",
    "actors._secrets actors._threads",
    "actors._tools.* actors.model actors.tool actors._journal.entries actors._journal.encoding actors.journal",
    "actors._states.*",
    "actors._journal.*",
    "actors._typing actors._engine.*",
    "actors.*",
]


def layer(module):
    return next(n for n, globs in enumerate(LAYERS) if any(fnmatch(module, glob) for glob in globs.split()))


def imports(module, *, for_types=False):
    """Each module that this one imports at run time, or for types too, with the names that it takes."""
    nodes = [ast.parse(FILES[module].read_text())]
    for node in nodes:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not for_types:
            nodes += node.orelse
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                yield (f"{source}.{alias.name}", None) if f"{source}.{alias.name}" in FILES else (source, alias.name)
        else:
            nodes += ast.iter_child_nodes(node)


def file_of(name):
    return name if name in FILES else f"{name}.__init__" if f"{name}.__init__" in FILES else None


def is_public(source, name):
    return "._" not in source and (name is None or name in importlib.import_module(source).__all__)


def test_imports_go_one_way():
    upward = [
        (module, source)
        for module in FILES
        for source, _ in imports(module)
        if file_of(source) and layer(file_of(source)) > layer(module)
    ]
    assert upward == []


def test_no_files_import_each_other_in_a_ring_even_for_their_types():
    graph = {module: {file_of(source) for source, _ in imports(module, for_types=True)} for module in FILES}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) >= len(FILES)  # A ring is a `CycleError`.


def test_the_runtime_needs_only_anyio_trio_and_msgspec():
    needed = {source.split(".")[0] for module in FILES if module.startswith("hookbus") for source, _ in imports(module)}
    assert needed - sys.stdlib_module_names == {"hookbus", "anyio", "trio", "msgspec"}


def test_actors_take_only_the_runtimes_public_names():
    taken = {pair for module in FILES if module.startswith("actors") for pair in imports(module)}
    assert [pair for pair in taken if pair[0].startswith("hookbus") and not is_public(*pair)] == []


@pytest.mark.parametrize("package", ["actors.policies", "actors.bridges"])
def test_what_users_could_have_written_takes_only_public_names(package):
    own = (package, "actors._accounts", "actors._extras", "actors._json_schema", "actors._prices", "actors._typing")
    own += ("actors._tools.origin", "actors._follow_ups", "actors._engine.ending")
    own += ("actors._secrets", "actors._journal.state")
    modules = [module for module in FILES if module.startswith(package) and ".temporal." not in module]
    taken = {pair for module in modules for pair in imports(module)}
    assert [p for p in taken if p[0].startswith("actors") and not p[0].startswith(own) and not is_public(*p)] == []


def test_importing_loads_no_provider_and_no_extra():
    code = "import sys, actors, actors.cli, actors.policies, actors.stores, actors.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    late = {
        "anthropic",
        "httpx2",
        "openai",
        "genai_prices",
        "jsonschema",
        "mcp",
        "psycopg",
        "pytest",
        "regex",
        "temporalio",
    }
    assert late & set(loaded) == set()
