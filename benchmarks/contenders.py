"""The captioners that peers.py compares. Each loader imports only what its contender needs."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np

from edgecap import Captioner
from edgecap.builtin import DEFAULT_MODEL, SIGLIP, locate, model_names
from edgecap.runtime.arrays import Array, Floats, Pixels
from edgecap.runtime.engines.registry import engine_named, installed_engines
from edgecap.runtime.media.resizing import Resizer
from edgecap.runtime.sampling import spread

SMALL_MODEL = "shufflenet"  # the one that the plain export, the student and ncnn are matched to
EXPORTED = f"{DEFAULT_MODEL}-tflite"  # the bundle that is too much for the wheel

Given = Sequence[Pixels] | Path  # decoded BGR frames to time, or a file to score
Run = Callable[[Given], str]


@dataclass(frozen=True)
class Job:
    """What every contender is given."""

    threads: int
    exports: Path  # the folder that baselines.py fills
    clips: Sequence[Sequence[Pixels]]


@dataclass(frozen=True)
class Contender:
    """A way to caption, and what must be installed for it."""

    name: str
    load: Callable[[Job], Run]
    libraries: tuple[str, ...] = ()
    repeats: int = 15  # timings of each clip in each round


def read_frames(path: Path, count: int) -> list[Pixels]:
    """Return `count` full-size BGR frames spread over a video."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return [frames[index].to_ndarray(format="bgr24") for index in spread(len(frames), count)]


def load_edgecap(model: str, engine: str, job: Job) -> Run:
    captioner = Captioner(model, threads=job.threads, engine=engine)
    return lambda clip: captioner.caption(clip).text


def load_picture(job: Job) -> Run:
    """`siglip` on the one frame that SmolVLM2 is given."""
    captioner = Captioner(SIGLIP, threads=job.threads, frames=1)
    return lambda clip: captioner.caption(clip).text


def load_exported(job: Job) -> Run:
    return load_edgecap(str(job.exports / EXPORTED), "litert", job)


def load_plain(job: Job) -> Run:
    return load_edgecap(str(job.exports / "plain"), "onnx", job)


def load_smolvlm(precision: str, job: Job) -> Run:
    """The middle frame as one 512 px view, decoded greedily."""
    import torch
    from transformers.utils import logging

    from edgecap.adapt.local import LocalTeacher

    logging.disable_progress_bar()
    torch.set_num_threads(job.threads)
    teacher = LocalTeacher(dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    if precision == "int8":
        layers = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        torch.ao.quantization.quantize_dynamic(teacher._network, layers, inplace=True)

    def run(clip: Given) -> str:
        frames = read_frames(clip, 1) if isinstance(clip, Path) else clip
        return teacher.caption(np.ascontiguousarray(frames[len(frames) // 2][:, :, ::-1]))

    return run


def load_student(job: Job) -> Run:
    """The paper's student (width 768, 30,522 words, 48 frames and 48 tokens) without a cache.

    Its weights are random, so it is stopped after as many tokens as our model says for the
    clip. It sees our few frames through our backbone, and runs its encoders once a caption
    where UniVL reruns one for every token; both choices favour it.
    """
    import torch

    from edgecap.runtime.model.search import WordRules, beam_search
    from edgecap.runtime.model.vocabulary import SPECIAL_TOKENS, Vocabulary
    from edgecap.runtime.sampling import fit_length
    from edgecap.training.networks.univl import CaptionNet, NetConfig
    from edgecap.training.weights.checkpoint import load_checkpoint

    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    ours, checkpoint = Captioner(SMALL_MODEL, threads=1), load_checkpoint(SMALL_MODEL)
    spec, beam = checkpoint.spec(), ours.pipeline.beam
    lengths = {id(clip): len(ours.caption(clip).text.split()) + 1 for clip in job.clips}
    vocabulary = Vocabulary([*SPECIAL_TOKENS, *(f"w{index}" for index in range(30_517))])
    shape = {"width": 768, "heads": 12, "hidden": 3072, "frames": 48, "max_words": 48}
    config = NetConfig(**shape, positions=512, feature_width=spec.feature_width)
    net, rules = CaptionNet(config, vocabulary).eval(), WordRules(vocabulary)
    text = torch.tensor([[vocabulary.start, vocabulary.end] + [vocabulary.pad] * 46])

    def run(clip: Given) -> str:
        resizer = Resizer(spec.picture_size)
        pixels = np.stack([resizer.from_array(clip[i]) for i in spread(len(clip), spec.frames)])
        maps = checkpoint.backbone.forward_maps(torch.from_numpy(pixels))  # it has no objects
        features = fit_length(checkpoint.backbone.project(maps[-1]).numpy(), config.frames)
        memory = net.encode(text, torch.from_numpy(features)[None])[2]
        prefixes = np.zeros((1, 0), np.int64)

        def step(tokens: Array, parents: Array, position: int) -> Floats:
            nonlocal prefixes
            prefixes = np.column_stack([prefixes[parents], tokens])
            states = net.decode(torch.from_numpy(prefixes), memory)
            return net.logits(states[:, -1]).log_softmax(dim=-1).numpy()

        return vocabulary.decode(beam_search(step, rules, beam, lengths[id(clip)]).tokens)

    return run


def load_backbone(model: str, engine: str, job: Job) -> Run:
    """One resized frame through a bundle's backbone."""
    source = str(job.exports / model) if model == "plain" else model
    loaded = Captioner(source, threads=job.threads, engine=engine).model
    inputs = {"pixels": _sample_picture(job, loaded.bundle.spec.picture_size)[None]}
    return lambda clip: str(len(loaded.engine.run("backbone", inputs)))


def load_ncnn(job: Job) -> Run:
    """The same frame through the same weights in ncnn, checked against the plain export."""
    import ncnn

    plain = Captioner(job.exports / "plain", threads=1).model
    picture = _sample_picture(job, plain.bundle.spec.picture_size)
    mean, scale = np.load(job.exports / "normalisation.npy").tolist()
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    net.load_param(str(job.exports / "backbone.ncnn.param"))
    net.load_model(str(job.exports / "backbone.ncnn.bin"))

    def embed() -> Floats:
        matrix = ncnn.Mat.from_pixels(picture, ncnn.Mat.PixelType.PIXEL_RGB, *picture.shape[:2])
        matrix.substract_mean_normalize(mean, scale)
        with net.create_extractor() as extractor:
            extractor.input("in0", matrix)
            return np.array(extractor.extract("out0")[1])

    found, wanted = embed(), plain.engine.run("backbone", {"pixels": picture[None]})["features"][0]
    cosine = found @ wanted / np.linalg.norm(found) / np.linalg.norm(wanted)
    if not cosine > 0.98:
        raise RuntimeError(f"ncnn computes other features: the cosine is {cosine:.3f}")
    return lambda clip: str(len(embed()))


def _sample_picture(job: Job, size: int) -> Pixels:
    return Resizer(size).from_array(job.clips[0][0])


_ENGINES = {"onnx": "ONNX Runtime", "litert": "LiteRT"}
_DEVICE = {
    "onnx": ("av", "click", "numpy", "onnxruntime", "pillow", "pillow-heif"),
    "litert": ("av", "click", "numpy", "onnxruntime", "pillow", "pillow-heif", "ai-edge-litert"),
}
_TRANSFORMERS = "torch", "transformers", "pillow"

OURS = {
    (model, engine): Contender(
        f"edgecap `{model}`, {_ENGINES[engine]}",
        partial(load_edgecap, model, engine),
        _DEVICE[engine],
    )
    for model in model_names()
    for engine in installed_engines()
    if locate(model, engine_named(engine).format).is_dir()
}
LITERT = Contender(
    f"edgecap `{DEFAULT_MODEL}`, exported for LiteRT", load_exported, _DEVICE["litert"]
)
CLIP, PICTURE = (
    Contender(f"edgecap `{SIGLIP}`, {frames}", load, _DEVICE["onnx"], 5)
    for frames, load in (
        ("two frames", partial(load_edgecap, SIGLIP, "onnx")),
        ("one frame", load_picture),
    )
)
PLAIN = Contender(f"`{SMALL_MODEL}`, plain fp32 export", load_plain, _DEVICE["onnx"])
STUDENT = Contender("The paper's student, PyTorch, no cache", load_student, ("torch", "numpy"), 1)
SMOLVLM = {
    p: Contender(f"SmolVLM2-256M, transformers, {p}", partial(load_smolvlm, p), _TRANSFORMERS, 1)
    for p in ("fp32", "bf16", "int8")
}


def backbones() -> list[Contender]:
    """Return the ways to run the small model's backbone here."""
    loaders = {
        f"edgecap, {_ENGINES[engine]}": partial(load_backbone, model, engine)
        for model, engine in OURS
        if model == SMALL_MODEL
    }
    loaders["Plain fp32 export"] = partial(load_backbone, "plain", "onnx")
    if find_spec("ncnn") and find_spec("pnnx"):
        loaders["ncnn, fp32"] = load_ncnn
    else:
        print("ncnn is left out; install ncnn and pnnx to include it", file=sys.stderr)
    return [Contender(name, load, repeats=30) for name, load in loaders.items()]


def exports_folder(work: Path) -> Path:
    """Return where the baselines made from today's weights are kept."""
    weights = (locate(SMALL_MODEL, "checkpoint") / "weights.safetensors").read_bytes()
    kind = "ncnn" if find_spec("pnnx") else "onnx"
    return work.absolute() / f"baselines-{kind}-{hashlib.sha256(weights).hexdigest()[:12]}"
