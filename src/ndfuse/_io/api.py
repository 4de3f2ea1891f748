"""`save`, `load`, `encode` and `decode`. The formats load on first use, to keep imports quick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import DTypeLike

from ndfuse._basics.device import Device
from ndfuse._core.scope import placed

if TYPE_CHECKING:
    from ndfuse._io.storage import Location, Options


def save(
    target: Location,
    arrays: Any,
    format: str | None = None,
    *,
    storage_options: Options = None,
    compress: bool = False,
    header: Sequence[str] | None = None,
    allow_pickle: bool = False,
) -> None:
    """Write an array, a list of them or a dict of them to a path, a URL or a binary file.

    Saving to a path or URL is atomic: a failure leaves the old file in place. Data that the format
    cannot hold raises an error before anything is written.

    Args:
        target: Its suffix picks the format. With no known suffix, a lone dense array is saved as
            npy and anything else as mxnet. `.csv.gz` and `.tsv.gz` are compressed.
        arrays: A dict's keys and an `NDList`'s names are saved; a plain list has only positions.
        format: mxnet, djl, djl_list, nd4j, nd4j_text, nd4j_dataset, nd4j_multi_dataset, npy, npz,
            safetensors, csv or tsv.
        storage_options: Passed to the URL's fsspec file system.
        compress: Deflate an npz file.
        header: Names for the columns of a csv or tsv file.
        allow_pickle: NumPy's keyword. It has no effect, since nothing is ever pickled.

    >>> import io
    >>> file = io.BytesIO()
    >>> nd.save(file, {"weight": nd.ones((2, 2)), "bias": nd.zeros(2)})
    >>> list(nd.load(io.BytesIO(file.getvalue())))
    ['weight', 'bias']
    """
    from ndfuse._io import files

    files.save(target, arrays, format, storage_options, compress, header)


def load(
    source: Location,
    format: str | None = None,
    *,
    device: Device | None = None,
    mmap: bool = False,
    storage_options: Options = None,
    dtype: DTypeLike | None = None,
    columns: Sequence[int | str] | None = None,
    header: int | None = None,
    footer: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    comments: str | None = None,
    empty_rows: Literal["skip", "nan"] | None = None,
    mmap_mode: Literal["r"] | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Read a path, a URL or the rest of a binary file. The format is detected from its contents.

    The result is an array for a one-array format; a dict in file order if every array has its own
    name; and otherwise an `NDList`. A damaged file raises `FormatError`. No code in it is run.

    In a dict, members of a dtype that ndfuse lacks, such as strings or float8, are NumPy arrays. A
    member that cannot be loaded at all is left out with a warning.

    Args:
        format: Read as this format, whatever the first bytes say.
        device: Where the arrays go, if not to the default device.
        mmap: Map a local file, and give read-only arrays over it. A GPU gets copies of those.
        storage_options: Passed to the URL's fsspec file system.
        dtype: By default, the default float. This and the options below are for CSV and TSV.
        columns: Which to read, by position or by name.
        header: How many lines come before the numbers, blank ones and comments included.
        footer: How many lines to drop, such as totals, counting up from the last row.
        delimiter: The character between cells.
        decimal: The decimal mark, "." or ",".
        encoding: The text's encoding.
        comments: The prefix of a comment line, by default "#". Pass "" to disable comments.
        empty_rows: Whether a row of only delimiters is a spacer to "skip", or a row of "nan".
        mmap_mode: "r" is NumPy's way to say `mmap=True`.
        allow_pickle: NumPy's keyword. It has no effect: pickled objects are always refused.

    >>> import io
    >>> nd.load(io.BytesIO(b"width;height\\n1,5;2\\n3;4,25\\n")).tolist()
    [[1.5, 2.0], [3.0, 4.25]]
    """
    from ndfuse._io import files

    if mmap_mode not in (None, "r"):
        raise ValueError(f"load: maps are read-only, so mmap_mode must be 'r', got {mmap_mode!r}")
    mmap = mmap or mmap_mode is not None
    given = {
        "dtype": dtype,
        "columns": columns,
        "header": header,
        "footer": footer,
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "comments": comments,
        "empty_rows": empty_rows,
    }
    options = {name: value for name, value in given.items() if value is not None}
    return files.load(source, format, mmap, storage_options, options, placed(device, "load"))


def encode(arrays: Any, /) -> bytes:
    """Return the bytes that DJL's `encode` gives for an array, or for a list or dict of them.

    That format stores every element, so a sparse array decodes as dense, and a huge one is refused.

    >>> nd.encode(nd.zeros(2))[:6]
    b'\\x00\\x04NDAR'
    """
    from ndfuse._io import files

    try:
        return files.encode(arrays)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("save:", "encode:", 1)) from None


def decode(data: bytes | bytearray | memoryview, /) -> Any:
    """Return the array or the `NDList` in `data`: what `encode` gave, or any file's contents.

    >>> nd.decode(nd.encode(nd.arange(3))).tolist()
    [0, 1, 2]
    """
    from ndfuse._io import files

    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"decode: needs bytes, got {type(data).__name__}")
    return files.decode(data)
