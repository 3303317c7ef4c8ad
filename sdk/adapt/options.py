"""The settings of one adaptation. This module is light, so that `--help` is quick."""

DEFAULT_TEACHER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
DEFAULT_PROMPT = "Give a short caption of under ten words."
