"""Distil a large vision-language model into a built-in one, on footage from your own cameras."""
