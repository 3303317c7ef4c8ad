"""The device path: frames in, captions out, on numpy and one inference engine."""
