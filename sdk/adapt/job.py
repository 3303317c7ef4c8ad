"""The whole job: choose, label, fine-tune, export and judge."""

import importlib
import logging
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from edgecap.adapt import labelling
from edgecap.adapt.finetune import emphasis, fine_tune, step_count, warn_of_long_labels
from edgecap.adapt.judging import Example, Judgement, Labels, judge
from edgecap.adapt.ledger import Ledger, open_ledger
from edgecap.adapt.names import find_names, local_species
from edgecap.adapt.options import DEFAULT_LABELS, AdaptOptions
from edgecap.adapt.report import render_report
from edgecap.builtin import WATCHER, StrPath
from edgecap.captioner import Captioner
from edgecap.converters import ExportOptions, export
from edgecap.converters.quiet import quiet
from edgecap.errors import EdgecapError
from edgecap.runtime.files import staged
from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.subjects import LABELS
from edgecap.training.data.samples import Sample
from edgecap.training.scoring.evaluate import bundle_captions
from edgecap.training.weights.checkpoint import Checkpoint, load_checkpoint

logger = logging.getLogger(__name__)

# For the forecast, as measured on one x86 core and rounded up.
_SECONDS_A_STEP = 0.1
_SECONDS_TO_EXPORT_AND_JUDGE = 40


@dataclass(frozen=True)
class Adaptation:
    """What one run made."""

    bundle: Path
    checkpoint: Path  # for exporting to other boards
    report: Path
    labels: Path  # the manifest to edit
    judgement: Judgement


def adapt(footage: StrPath, out: StrPath, options: AdaptOptions | None = None) -> Adaptation:
    """Make a bundle for the scenes in `footage`: a folder of videos and photos, or one file.

    Calling it again with the same `out` resumes the labelling, keeps every edit to the labels and
    trains anew. Each run's bundle stays in a numbered folder below `out`/runs.
    """
    options, footage, out = options or AdaptOptions(), Path(footage), Path(out)
    ExportOptions(target=options.target).board()
    student = load_checkpoint(options.student)
    if student.backbone is None or student.captioner().config.transcripts:
        raise EdgecapError(
            f"{options.student} cannot caption pictures alone; choose another student"
        )
    if not footage.exists():
        raise EdgecapError(f"{footage}: no such file or folder")
    with open_ledger(out) as ledger:
        labelling.read_labels(out)  # so that a slip in editing shows before the long work
        _label(footage, out, ledger, student, options)
        labels = Labels.split(labelling.usable_labels(out), ledger.entries(), out)
        if not labels.train:
            raise EdgecapError(
                f"{out / labelling.MANIFEST}: no label to train on; add footage and raise --labels"
            )
        warn_of_long_labels(labels, student.spec().max_words - 2)
        weights = emphasis(labels, ledger.moments())
        return publish(*_run(labels, weights, student, out, options))


def _label(
    footage: Path, out: Path, ledger: Ledger, student: Checkpoint, options: AdaptOptions
) -> None:
    entries = ledger.entries()
    for name, count in Counter(entry.teacher for entry in entries if entry.label).items():
        logger.info("keeping %d labels by %s; to label afresh, choose another --out", count, name)
    # A first run meets its teacher before the scan, so that a wrong name is refused at once.
    teacher = None if entries else _teacher(options)
    budget = options.labels or len(entries) or DEFAULT_LABELS
    if budget > len(entries):
        watcher = load_checkpoint(WATCHER) if student.spec().slow else student
        labelling.choose_pictures(footage, out, ledger, budget, watcher.pipeline())
    else:
        logger.info("no more moments are chosen; to take in new footage, raise --labels")
    seconds = step_count(budget, options) * _SECONDS_A_STEP + _SECONDS_TO_EXPORT_AND_JUDGE
    try:
        if labelling.unlabelled(out, ledger):
            labelling.label(out, ledger, teacher or _teacher(options), options.teacher, seconds)
        else:
            logger.info("nothing to label: the job will take about %.0f s", seconds)
    finally:
        labelling.list_labels(out, ledger)


def _teacher(options: AdaptOptions) -> labelling.Teacher:
    # Each is imported only if it is used: transformers takes seconds.
    if options.endpoint is not None:
        from edgecap.adapt.endpoint import EndpointTeacher

        return EndpointTeacher(options.endpoint, options)
    with quiet():  # it imports torchao, which complains of GPU kernels that nothing here uses
        importlib.import_module("transformers.modeling_utils")
    from edgecap.adapt.local import LocalTeacher

    return LocalTeacher(options.teacher, options.prompt)


def _run(
    labels: Labels,
    weights: dict[Sample, int],
    student: Checkpoint,
    out: Path,
    options: AdaptOptions,
) -> tuple[Path, Judgement]:
    """Train, export and judge into a new folder, which appears only when it is complete."""
    earlier = [int(path.name) for path in out.glob("runs/*") if path.name.isdecimal()]
    run = out / "runs" / str(max(earlier, default=0) + 1)
    with staged(run) as draft, tempfile.TemporaryDirectory() as work:
        draft.mkdir()
        shutil.copy(out / labelling.MANIFEST, draft)
        logger.info("fine-tuning on %d labels", len(labels.train))
        spec = student.spec()
        own = find_names(labels.edits(), Grounding(spec.objects or LABELS, spec.names))
        names = {**spec.names, **local_species(c for s in labels.train for c in s.captions), **own}
        shutil.move(fine_tune(labels, weights, names, options, Path(work)), draft / "checkpoint")
        pictures = sorted(Path(work).glob("train-*.jsonl"))
        settings = ExportOptions(target=options.target, calibration=pictures)
        exported = export(draft / "checkpoint", draft / "bundle", settings)
        judgement = judge(_examples(labels, student, draft / "bundle"), names)
        adapted = load_checkpoint(draft / "checkpoint").captioner().vocabulary
        new_words = sorted({*adapted.tokens} - {*student.captioner().vocabulary.tokens})
        facts = {
            "Old model": str(options.student),
            "Teacher": ", ".join({e.teacher: 0 for e in labels.entries.values() if e.teacher}),
            "Training labels": str(len(labels.train)),
            "New words": ", ".join(new_words) or "none",
            "Your names": ", ".join(f"{word} ({k})" for word, k in own.items()) or "none",
            "Bundle": f"{exported.format} {exported.precision} for {exported.target}, "
            f"{exported.megabytes:.1f} MB",
        }
        (draft / "report.html").write_text(render_report(judgement, out, facts), encoding="utf-8")
    return run, judgement


def publish(run: Path, judgement: Judgement) -> Adaptation:
    """Copy a run's report and bundle to the top, where only a better model displaces a bundle."""
    out = run.parents[1]
    bundle, report = out / "bundle", out / "report.html"
    with staged(report, overwrite=True) as draft:
        shutil.copy(run / "report.html", draft)
    if judgement.verdict != "better" and bundle.exists():
        logger.warning("%s is left as it was", bundle)
        bundle = run / "bundle"
    else:
        with staged(bundle, overwrite=True) as draft:
            shutil.copytree(run / "bundle", draft)
    return Adaptation(bundle, run / "checkpoint", report, out / labelling.MANIFEST, judgement)


def _examples(labels: Labels, student: Checkpoint, bundle: Path) -> list[Example]:
    """Caption the held-out pictures with the student as it was, and with the bundle that ships."""
    before = bundle_captions(student.pipeline(), labels.held_out)
    after = bundle_captions(Captioner(bundle).pipeline, list(before))
    commonest = labels.commonest()
    return [
        Example(labels.entries[s], s.captions, before[s].text, after[s].text, commonest[s])
        for s in after
    ]
