"""A bundle on disk: a versioned manifest and the three graphs that it vouches for."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgecap.errors import EdgecapError
from edgecap.runtime.files import file_digest
from edgecap.runtime.model.lexicon import LEXICON, Lexicon
from edgecap.runtime.model.spec import GRAPHS, Graph, ModelSpec, SceneDistances
from edgecap.runtime.model.vocabulary import Vocabulary

FORMAT_VERSION = 2
MANIFEST = "bundle.json"
_HELD_BYTES = 32 * 10**6  # the largest graph that is read into memory

# The two kinds of arithmetic that decide where a graph can run.
STATIC_INT8 = "static int8"  # in integer operators, which only processors have
MARKED_INT8 = "marked int8"  # in floats, with the rounding marked for an accelerator


@dataclass(frozen=True)
class GraphFile:
    """One graph, ready for an engine that reads its format."""

    source: bytes | Path  # a large graph stays on disk, or it would be in memory once more
    format: str  # such as "onnx" or "tflite"
    arithmetic: str
    outputs: tuple[str, ...]

    @property
    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    @property
    def megabytes(self) -> float:
        source = self.source
        return (len(source) if isinstance(source, bytes) else source.stat().st_size) / 1e6


@dataclass(frozen=True)
class Bundle:
    """A model ready for engines."""

    spec: ModelSpec
    vocabulary: Vocabulary
    precision: str  # what it was exported as, and for
    target: str
    graphs: Mapping[Graph, GraphFile]
    verification: Mapping[str, Any]
    lexicon: Lexicon | None = None

    @property
    def megabytes(self) -> float:
        return sum(graph.megabytes for graph in self.graphs.values())


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Write `bundle` into a new folder."""
    folder.mkdir()
    graphs = {}
    for name, graph in bundle.graphs.items():
        file = _plain_name(f"{name}.{graph.format}")
        (folder / file).write_bytes(content := graph.content)
        graphs[name] = {
            "file": file,
            "format": graph.format,
            "arithmetic": graph.arithmetic,
            "outputs": graph.outputs,
            "sha256": _digest(content),
        }
    manifest = {
        "format_version": FORMAT_VERSION,
        "precision": bundle.precision,
        "target": bundle.target,
        "model": asdict(bundle.spec),
        "graphs": graphs,
        "verification": bundle.verification,
        "vocabulary_sha256": _digest("\n".join(bundle.vocabulary.tokens).encode()),
        "vocabulary": bundle.vocabulary.tokens,
    }
    if bundle.lexicon:
        (folder / LEXICON).write_bytes(content := bundle.lexicon.to_bytes())
        manifest["lexicon_sha256"] = _digest(content)
    text = json.dumps(manifest, indent=1, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_bundle(folder: Path) -> Bundle:
    """Read a bundle of any version so far, refusing one that is damaged or newer than this code."""
    if not (folder / MANIFEST).is_file():
        raise EdgecapError(f"{folder}: not a bundle, as it has no {MANIFEST}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise EdgecapError(
                f"{folder}: bundle format {manifest['format_version']} is newer than this "
                f"edgecap reads ({FORMAT_VERSION}); upgrade edgecap"
            )
        if manifest["format_version"] == 1:
            manifest = _from_version_1(manifest, folder)
        spec = ModelSpec.from_json(manifest["model"])
        words = manifest["vocabulary"]
        _check(folder, "vocabulary", "\n".join(words).encode(), manifest["vocabulary_sha256"])
        lexicon = None
        if "lexicon_sha256" in manifest:
            content = (folder / LEXICON).read_bytes()
            _check(folder, "lexicon", content, manifest["lexicon_sha256"])
            lexicon = Lexicon.from_bytes(content)
        return Bundle(
            spec=spec,
            vocabulary=Vocabulary(words),
            precision=manifest["precision"],
            target=manifest["target"],
            graphs={g: _read_graph(folder, g, manifest["graphs"][g], spec) for g in GRAPHS},
            verification=manifest["verification"],
            lexicon=lexicon,
        )
    except OSError as error:
        raise _damaged(folder, f"{Path(error.filename).name}: {error.strerror}") from error
    except KeyError as error:
        raise _damaged(folder, f"{MANIFEST} lacks {error}") from error
    except (RecursionError, TypeError, ValueError) as error:
        raise _damaged(folder, f"{MANIFEST}: {error}") from error


def _read_graph(folder: Path, name: Graph, entry: Mapping[str, Any], spec: ModelSpec) -> GraphFile:
    path = folder / _plain_name(entry["file"])
    source = path.absolute() if path.stat().st_size > _HELD_BYTES else path.read_bytes()
    _check(folder, name, source, entry["sha256"])
    if missing := [output for output in spec.outputs(name) if output not in entry["outputs"]]:
        raise _damaged(folder, f"the {name} lacks the output {missing[0]}")
    outputs = tuple(map(str, entry["outputs"]))
    return GraphFile(source, str(entry["format"]), str(entry["arithmetic"]), outputs)


def _from_version_1(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Version 1 had one format for all graphs, no objects, and scene thresholds in the code."""
    scenes = asdict(SceneDistances(0.08, 0.15, 0.45))
    model = {**manifest["model"], "scenes": scenes, "objects": {}, "names": {}}
    spec, form, precision = ModelSpec.from_json(model), manifest["format"], manifest["precision"]
    stated = dict(dict(manifest["verification"]).get("graphs", {}))
    graphs = {
        name: {
            "file": f"{name}.{form}",
            "format": form,
            "arithmetic": dict(stated.get(name, {})).get("arithmetic", f"{precision} weights"),
            "outputs": spec.outputs(name),
            "sha256": manifest["sha256"][name],
        }
        for name in GRAPHS
    }
    # It called both kinds of int8 static, so only the operators tell them apart.
    backbone = graphs["backbone"]
    if form == "onnx" and backbone["arithmetic"] == STATIC_INT8:
        integers = b"QLinearConv" in (folder / backbone["file"]).read_bytes()
        backbone["arithmetic"] = STATIC_INT8 if integers else MARKED_INT8
    words = manifest["sha256"]["vocabulary"]
    return {**manifest, "model": model, "graphs": graphs, "vocabulary_sha256": words}


def _plain_name(file: str) -> str:
    """A manifest may name only files beside it."""
    if not re.fullmatch(r"\w[\w.-]*", file):
        raise ValueError(f"{file!r} is not a plain file name")
    return file


def _digest(content: bytes | Path) -> str:
    return (
        file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    )


def _check(folder: Path, part: str, content: bytes | Path, digest: str) -> None:
    if _digest(content) != digest:
        raise _damaged(folder, f"the {part} does not match its checksum")


def _damaged(folder: Path, cause: str) -> EdgecapError:
    return EdgecapError(f"{folder}: damaged bundle ({cause}); copy or export it again")
