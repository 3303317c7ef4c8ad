"""Run one mode of a config."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from edgecap.builtin import locate
from edgecap.errors import EdgecapError
from edgecap.runtime.files import file_digest
from edgecap.training.config import CaptionerStage, Mode, RunConfig, Stage
from edgecap.training.data.cache import ArrayCache
from edgecap.training.data.samples import Sample, read_samples
from edgecap.training.fitting.loop import Task, fit
from edgecap.training.fitting.progress import STATE, Progress
from edgecap.training.hardware import local_rank, one_process_first, process_group, rank_and_world
from edgecap.training.tasks.backbone import BackboneTask
from edgecap.training.tasks.caption import CaptionTask
from edgecap.training.tasks.distill import DistillTask
from edgecap.training.tasks.objects import ObjectTask
from edgecap.training.tasks.pretrain import PretrainTask
from edgecap.training.tasks.reward import RewardTask
from edgecap.training.weights.checkpoint import WEIGHTS
from edgecap.training.weights.initial import inherit_net


def train(config: RunConfig, mode: Mode) -> Progress:
    """Train or resume `mode`, leaving its best checkpoint at `config.best(mode)`."""
    out, table = config.out / mode, "student" if mode == "distill" else mode
    with process_group(), _alone_in(out):
        stage: Stage = getattr(config, table)
        if isinstance(stage, CaptionerStage):
            stage = inherit_net(stage)
            config = config.model_copy(update={table: stage})
        if config.embedding_minutes and (local_rank() > 0 or (out / STATE).exists()):
            # More embeddings would be more data than the run began with.
            config = config.model_copy(update={"embedding_minutes": 0})
        torch.manual_seed(config.seed)
        with one_process_first():
            task = _build(config, mode)
            identity = _identity(config, mode, stage, task)
        return fit(task, stage.schedule, out, config.seed, identity)


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    """Keep other runs out of a folder. The system drops the lock when its holder dies."""
    with ExitStack() as held:
        try:
            if rank_and_world()[0] == 0:
                out.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(out / ".lock", timeout=0))
        except Timeout as error:
            raise EdgecapError(f"another run is training in {out}; choose another out") from error
        except OSError as error:
            raise EdgecapError(f"cannot write {out}: {error.strerror}") from error
        yield


def _build(config: RunConfig, mode: Mode) -> Task:
    match mode:
        case "backbone":
            return BackboneTask(config)
        case "objects":
            return ObjectTask(config)
        case "pretrain":
            return PretrainTask(config)
        case "teacher":
            return CaptionTask(config, config.teacher)
        case "student":
            return CaptionTask(config, config.student)
        case "distill":
            return DistillTask(config)
        case "reward":
            return RewardTask(config)


def _identity(config: RunConfig, mode: Mode, stage: Stage, task: Task) -> str:
    """Digest all that must be unchanged for a run to resume; the other modes' tables may change."""
    tables = [stage, *(stage.train or config.train), *config.validation]
    models: list[str | Path | None] = [getattr(stage, n, None) for n in ("backbone", "guide")]
    models.append(stage.init or (config.best("distill") if mode == "reward" else None))
    if mode == "distill":
        tables.append(config.distill)
        models.append(config.distill.teacher or config.best("teacher"))
    held_out = getattr(stage, "validation", None) or config.validation
    samples = [sample for _, sample in task.data.rows()]
    samples += (sample for data in held_out for sample in read_samples(data))
    settings = [table.model_dump_json(exclude_defaults=True) for table in tables]
    digest = hashlib.sha256(repr((config.seed, settings, samples)).encode())
    known = ArrayCache(config.cache, "digests")
    for file in dict.fromkeys(file for sample in samples for file in sample.files):
        digest.update(_content_digest(file, known))
    for model in filter(None, models):
        with suppress(EdgecapError):  # published weights are not a checkpoint, and do not change
            digest.update((locate(model, "checkpoint") / WEIGHTS).read_bytes())
    return digest.hexdigest()


def _content_digest(file: Path, known: ArrayCache) -> bytes:
    """Digest a file, once for each size and date. Dates alone differ between machines' copies."""
    key = Sample((file,))
    if (stored := known.get(key)) is None:
        try:
            digest = bytes.fromhex(file_digest(file))
        except OSError:
            return b""  # it has been counted among the unreadable
        known.put(key, stored := np.frombuffer(digest, np.uint8))
    return stored.tobytes()
