"""The error raised for a malformed file."""


class FormatError(ValueError):
    """A file is truncated, damaged, or holds something that ndfuse cannot represent.

    Attributes:
        file: The path or URL, with the member's name if the fault is inside a zip.
        offset: The byte at which the fault was found.
        cause: What is wrong there.

    >>> nd.decode(nd.encode(nd.arange(3))[:-1])
    Traceback (most recent call last):
    ndfuse.FormatError: <bytes>, offset 48: needs 24 bytes for int64 values of shape (3,), ...
    """

    __module__ = "ndfuse"

    def __init__(self, file: str, offset: int, cause: str) -> None:
        super().__init__(file, offset, cause)
        self.file = file
        self.offset = offset
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}, offset {self.offset}: {self.cause}"
