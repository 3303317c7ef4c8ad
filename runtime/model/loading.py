"""From a model's name to running engines, with the board's defaults."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgecap.builtin import DEFAULT_MODEL, StrPath, locate, model_names
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Array
from edgecap.runtime.engines.protocol import Engine, EngineJob
from edgecap.runtime.engines.registry import (
    BUILT_IN,
    EngineKind,
    engine_for,
    engine_named,
    preferred_format,
)
from edgecap.runtime.model.bundle import Bundle, read_bundle
from edgecap.runtime.model.pipeline import BEAM_WIDTH, Pipeline
from edgecap.runtime.model.spec import Graph
from edgecap.targets import Target, detect


@dataclass(frozen=True)
class EngineOptions:
    """How to run a bundle on this machine. The board decides whatever is left as None."""

    threads: int | None = None
    engine: str | None = None
    provider: str | None = None
    profile_folder: Path | None = None  # where an engine logs each operator's time


@dataclass(frozen=True)
class LoadedModel:
    """A bundle, its engine, and what was really chosen to run it."""

    bundle: Bundle
    engine: Engine
    engine_name: str  # of the one that runs the backbone
    threads: int
    name: str  # the built-in model, or the folder as it was given
    board: Target

    @property
    def provider(self) -> str:
        """What runs the backbone."""
        return self.engine.provider

    def pipeline(self, beam: int = BEAM_WIDTH) -> Pipeline:
        """Return what turns pictures into sentences with this model."""
        bundle = self.bundle
        return Pipeline(bundle.spec, bundle.vocabulary, self.engine, beam, bundle.lexicon)


class _Engines:
    """Hands each graph to the engine for its format."""

    def __init__(self, engines: Mapping[Graph, Engine]) -> None:
        self._engines, self.provider = engines, engines["backbone"].provider

    def run(self, graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self._engines[graph].run(graph, inputs)


def load_model(model: StrPath | None, options: EngineOptions, vouched: bool = False) -> LoadedModel:
    """Start a bundle's folder, a built-in model, or for None the built-in that suits this board.

    A folder is `vouched` for if its weights are known to be sound, as a built-in model's are.
    """
    board = detect()
    built_in = model is None or model in model_names()
    if model is None or built_in:
        model, form = _choose_built_in(model, options, board)
    else:
        form = ""  # a folder holds one bundle
    bundle = read_bundle(locate(model, form))
    return start_bundle(bundle, os.fspath(model), options, board, built_in or vouched)


def start_bundle(
    bundle: Bundle, name: str, options: EngineOptions, board: Target, built_in: bool = False
) -> LoadedModel:
    """Load each graph into the engine for its format, importing only those engines."""
    kinds = _choose_engines(bundle, name, options.engine)
    main = kinds[bundle.graphs["backbone"].format]
    if options.provider and not main.has_providers:
        raise EdgecapError(f"{name} runs on {main.name}, which takes no provider; leave it unset")
    threads = options.threads or min(board.threads, usable_cores())
    engines: dict[Graph, Engine] = {}
    for form, kind in kinds.items():
        graphs = {g: graph for g, graph in bundle.graphs.items() if graph.format == form}
        provider = options.provider if kind is main else None
        settings = threads, provider, options.profile_folder, built_in
        job = EngineJob(graphs, bundle.spec, bundle.precision, board, *settings)
        engines |= dict.fromkeys(graphs, kind.start(job))
    engine = engines["backbone"] if len(kinds) == 1 else _Engines(engines)
    return LoadedModel(bundle, engine, main.name, threads, name, board)


def _choose_engines(bundle: Bundle, name: str, asked: str | None) -> dict[str, EngineKind]:
    """Return an installed engine for each format in the bundle."""
    named, kinds = engine_named(asked) if asked else None, {}
    for form in dict.fromkeys(graph.format for graph in bundle.graphs.values()):
        kind = named if named and named.format == form else engine_for(form)
        if kind is None:
            raise EdgecapError(f"{name} has a graph in {form!r} format; install an engine for it")
        kinds[form] = kind
    if named and named.format not in kinds:
        raise EdgecapError(
            f"{name} is a {' and '.join(kinds)} bundle, which the {named.name} engine cannot run; "
            "leave the engine unset, or export the model in its format"
        )
    for kind in kinds.values():
        if not kind.installed:
            raise EdgecapError(f"{name} needs the {kind.name} engine; {kind.remedy}")
    return kinds


def _choose_built_in(
    model: StrPath | None, options: EngineOptions, board: Target
) -> tuple[StrPath, str]:
    """Return a built-in model and a format that it ships in, for an engine that is here."""
    best = preferred_format(board, options.provider)
    if options.engine:
        kinds = [engine_named(options.engine)]
    elif options.provider:
        kinds = [kind for kind in BUILT_IN if kind.format == best]
    else:
        kinds = [kind for kind in BUILT_IN if kind.installed] or list(BUILT_IN)
    forms = sorted((kind.format for kind in kinds), key=lambda form: form != best)
    names: list[StrPath] = [model] if model else [DEFAULT_MODEL, *model_names()]
    choices = [(name, form) for form in forms for name in names]
    if best != board.format:  # a faster engine is no reason for a lesser model
        choices.sort(key=lambda choice: names.index(choice[0]))
    for name, form in choices:
        if locate(name, form).is_dir():
            return name, form
    raise EdgecapError(
        f"{names[0]} has no built-in {forms[0]} bundle; make one on a workstation with "
        f"`edgecap export {names[0]} --format {forms[0]} --out FOLDER`"
    )


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
