"""Run one mode of a config."""

import hashlib

import torch

from edgecap.training.config import Mode, RunConfig, Stage
from edgecap.training.hardware import one_process_first, process_group
from edgecap.training.loop import Task, fit
from edgecap.training.progress import Progress
from edgecap.training.tasks.backbone import BackboneTask
from edgecap.training.tasks.caption import CaptionTask
from edgecap.training.tasks.distill import DistillTask
from edgecap.training.tasks.reward import RewardTask


def train(config: RunConfig, mode: Mode) -> Progress:
    """Train or resume `mode`, leaving its best checkpoint at `config.best(mode)`."""
    with process_group():
        torch.manual_seed(config.seed)
        with one_process_first():
            task, stage = _build(config, mode)
        return fit(
            task,
            stage.schedule,
            config.out / mode,
            config.seed,
            _identity(config, mode, stage, task),
        )


def _build(config: RunConfig, mode: Mode) -> tuple[Task, Stage]:
    match mode:
        case "backbone":
            return BackboneTask(config), config.backbone
        case "teacher":
            return CaptionTask(config, config.teacher), config.teacher
        case "student":
            return CaptionTask(config, config.student), config.student
        case "distill":
            return DistillTask(config), config.student
        case "reward":
            return RewardTask(config), config.reward


def _identity(config: RunConfig, mode: Mode, stage: Stage, task: Task) -> str:
    """Digest all that must be unchanged for a run to resume; the other modes' tables may change."""
    captions = [sample.captions for _, sample in task.data.rows()]
    distill = config.distill if mode == "distill" else None
    facts = (config.seed, stage, stage.train or config.train, config.validation, distill, captions)
    return hashlib.sha256(repr(facts).encode()).hexdigest()
