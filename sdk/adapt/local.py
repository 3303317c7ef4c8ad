"""A vision-language model that runs on this machine, through transformers."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, Idefics3Processor

from edgecap.adapt.options import DEFAULT_PROMPT, DEFAULT_TEACHER
from edgecap.adapt.thinking import empty_thought
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Pixels
from edgecap.towers import hub  # noqa: F401 - it prepares the hub for the downloads here
from edgecap.training.hardware import autocast, current_device

_MAX_TOKENS = 40  # well past the 18 words that a built-in model can say


class LocalTeacher:
    """Captions pictures greedily, so that the same picture gets the same caption.

    Args:
        model: A Hugging Face name, or a folder.
        prompt: What the model is asked about each picture.
        dtype: By default, bf16 where the hardware has it and fp32 elsewhere.
    """

    batch = 8  # the decoder waits for memory, so eight captions cost it little more than one

    def __init__(
        self,
        model: str = DEFAULT_TEACHER,
        prompt: str = DEFAULT_PROMPT,
        dtype: torch.dtype | None = None,
    ) -> None:
        with autocast():
            one = torch.ones(1, 1, device=current_device())
            fastest = (one @ one).dtype
        self.dtype = dtype or fastest
        content = [{"type": "image"}, {"type": "text", "text": prompt}]
        try:
            self._processor = _load_processor(model)
            network: Any = AutoModelForImageTextToText.from_pretrained(model, dtype=self.dtype)
            self._text = self._processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
        except (ImportError, OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise EdgecapError(f"cannot load the teacher {model!r}: {cause}") from error
        self._network = network.to(current_device())
        # A reasoning model's template ends by opening a thought, which would use up every token.
        marks = empty_thought("".join(self._text.split()[-1:]))
        self._thought = marks[1] if marks and self._text.rstrip().endswith(marks[0]) else ""

    def caption(self, picture: Pixels) -> str:
        """Return the reply for one RGB picture (height, width, 3) of any size."""
        return self.caption_all([picture])[0]

    def caption_all(self, pictures: Sequence[Pixels]) -> list[str]:
        """Return a reply for each picture, computed as one batch."""
        start = self._processor.tokenizer.bos_token
        inputs = self._processor(
            images=[[picture] for picture in pictures],
            text=[self._text + self._thought] * len(pictures),
            add_special_tokens=not (start and self._text.startswith(start)),  # never two of it
            input_data_format="channels_last",
            padding=True,
            padding_side="left",
            return_tensors="pt",
        ).to(current_device(), self.dtype)
        with torch.inference_mode():
            ids = self._network.generate(**inputs, do_sample=False, max_new_tokens=_MAX_TOKENS)
        replies = ids[:, inputs["input_ids"].shape[1] :]
        # Others open one themselves. Begin their replies with a finished one from now on.
        marks = empty_thought("".join(self._processor.batch_decode(replies)))
        if marks and not self._thought:
            self._thought = "".join(marks)
            return self.caption_all(pictures)
        return [t.strip() for t in self._processor.batch_decode(replies, skip_special_tokens=True)]


def _load_processor(model: str) -> Any:
    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    if config.model_type not in ("idefics3", "smolvlm"):
        return AutoProcessor.from_pretrained(model, trust_remote_code=False)
    # SmolVLM2's own processor adds only video to this one, and needs torchvision for it.
    processor: Any = Idefics3Processor.from_pretrained(model)
    # One view of the whole picture. By default it is enlarged and cut into as many as 16 more.
    processor.image_processor.do_image_splitting = False
    processor.image_processor.do_resize = False
    return processor
