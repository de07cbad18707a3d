"""A file imports only what stands above it, and `actors` only the public names of `hookbus`."""

import ast
import graphlib
import importlib
import importlib.util
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("hookbus", "actors")
    for path in sorted((ROOT / package).rglob("*.py"))
}
# From the bottom up. Each file is in exactly one layer, so a new one has to be given its place.
LAYERS = {
    "hookbus": [
        "_loop/*",
        "_messages _errors _history _numbers _slots",
        "_actors/__init__ _actors/budget _actors/envelope _actors/mailbox _actors/lane_mailbox _actors/shutdown",
        "_routes _questions _event _events _records",
        "_handlers _reports _delivery _observers _dispatch _around _scope",
        "_actors/actor _actors/states _actors/tasks _actors/notices _actors/life _actors/supervisor",
        "_actors/sending _actors/timer _actors/pool _subscribing _explain",
        "_bus _actors/lane",
        "__init__ lowlevel",
    ],
    "actors": [
        "_errors _extras _follow_ups _json_schema _secrets _threads _attachments _prices",
        "_tools/* tool model",
        "_states/*",
        "_journal/* journal",
        "_typing _engine/* _pool",
        "_providers/* claude openai transcripts files",
        "agent _blocking _query __init__",
        "stores/*",
        "policies/* replay/* testing/*",
        "_trace/*",
        "bridges/*",
        "_console/*",
        "cli/*",
    ],
}
GLOBS = [
    [f"{package}.{glob.replace('/', '.')}" for glob in row.split()] for package in LAYERS for row in LAYERS[package]
]
UPWARD = [("actors.agent", "actors.bridges.callbacks")]  # `hooks=` takes a map of callbacks, and imports this late.


def layer(module):
    (number,) = [number for number, globs in enumerate(GLOBS) if any(fnmatch(module, glob) for glob in globs)]
    return number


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
    assert upward == UPWARD


def test_every_file_has_one_layer_and_every_name_in_a_layer_has_a_file():
    assert {layer(module) for module in FILES} == set(range(len(GLOBS)))
    assert [glob for globs in GLOBS for glob in globs if not any(fnmatch(module, glob) for module in FILES)] == []


def test_only_the_loop_package_knows_of_trio():
    importers = {module for module in FILES for source, _ in imports(module) if source.split(".")[0] == "trio"}
    assert [module for module in importers if not module.startswith("hookbus._loop.")] == []


def test_no_files_import_each_other_in_a_ring_even_for_their_types():
    graph = {module: {file_of(source) for source, _ in imports(module, for_types=True)} for module in FILES}
    assert len([*graphlib.TopologicalSorter(graph).static_order()]) >= len(FILES)  # A ring is a `CycleError`.


def test_the_runtime_needs_only_four_libraries():
    needed = {source.split(".")[0] for module in FILES if module.startswith("hookbus") for source, _ in imports(module)}
    assert needed - sys.stdlib_module_names == {"hookbus", "anyio", "trio", "msgspec", "typing_extensions"}


def test_actors_take_only_the_runtimes_public_names():
    taken = {pair for module in FILES if module.startswith("actors") for pair in imports(module)}
    assert [pair for pair in taken if pair[0].startswith("hookbus") and not is_public(*pair)] == []


def test_policies_and_bridges_extend_an_agent_by_subscribing_and_do_not_reach_into_its_engine():
    drivers = ("actors.bridges.relay.", "actors.bridges.temporal.")  # These run agents.
    modules = [m for m in FILES if m.startswith(("actors.policies", "actors.bridges")) and not m.startswith(drivers)]
    assert [m for m in modules for source, _ in imports(m) if source.startswith("actors._engine")] == []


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
