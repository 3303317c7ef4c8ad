"""The errors that edgecap raises. Every layer may import this module."""


class EdgecapError(Exception):
    """A failure that the user can put right; the message is one line naming the cause."""


class EmptyFileError(EdgecapError):
    """The file has no bytes. A recorder may still be writing it, so a retry can succeed."""
