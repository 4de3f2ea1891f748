"""Load damaged files under a memory cap: `python tests/fuzz_files.py [ROUNDS [SEED]]`.

Each must load, or raise FormatError. A sparse array that loads must also be safe to compute with.
"""

import gzip
import random
import resource
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import samples

import ndfuse as nd

HEADROOM_BYTES = 256 << 20
EXTREMES = (0, 1, 2, 64, 65, 255, 2**15, 2**28, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, -1, -2)


def originals():
    x = np.arange(12.0).reshape(3, 4)
    sparse = {kind: nd.sparse.to_sparse(x % 3, kind) for kind in ("csr", "row_sparse")}
    formats = ("djl", "djl_list", "nd4j", "nd4j_text", "npy", "npz", "safetensors", "csv")
    return [
        *(samples.saved(x, format) for format in formats),
        samples.saved(sparse),
        samples.saved({"features": x, "labels_mask": x}, "nd4j_dataset"),
        samples.saved(
            {"features_0": x, "features_1": x, "features_mask_1": x}, "nd4j_multi_dataset"
        ),
        b"\0\nNORMALIZER\0\0\0\1\0\7MIN_MAX" + bytes(17) + 2 * samples.saved(x, "nd4j"),
        gzip.compress(samples.saved(x, "csv"), mtime=0),
        samples.saved([x, x], "npz", compress=True),
        samples.saved({"x": x, "text": np.array(["a"]), "pairs": np.zeros(2, "i1,f4")}, "npz"),
        b"Run 7\n\nx y\n#note\n1 1.0D+02\n2 NA\n",
        'Title\r\na;"b;c"\r\n1.234,5;(2 %)\r\n;1e3\r\n'.encode("utf-16"),
        b'# note\nid,"x"\n9007199254740993,"$1,234.0"\n-3,TRUE\n',
        *(path.read_bytes() for path in samples.PATHS if "string" not in path.name),
    ]


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice((1, 1, 2, 4))):
        # Headers are at the start, and a zip's directory is at the end.
        reach = min(generator.choice((40, 200, len(data))), len(data))
        at = (
            generator.randint(0, reach)
            if generator.random() < 0.8
            else len(data) - generator.randint(0, reach)
        )
        width = generator.choice((1, 2, 4, 8))
        match generator.randrange(6):
            case 0:
                del data[at : generator.choice((at + width, None))]
            case 1:
                data[at:at] = bytes(generator.choices(b'0199e-+.,;"\n ()[]\0', k=width))
            case 2:
                data[at : at + 1] = generator.randbytes(1)
            case _:
                number = generator.choice(EXTREMES) % 256**width
                data[at : at + width] = number.to_bytes(width, generator.choice(("big", "little")))
    return bytes(data)


def check(data):
    for array in nd.NDList.decode(data):
        if isinstance(array, nd.sparse.SparseArray) and 0 < array.size < 10**6:
            assert np.count_nonzero(array.to_dense()) == array.count_nonzero().item()


def main(rounds=60, seed=0):
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "decode: left out")
    files = originals()
    for data in files:
        check(data)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    generator = random.Random(seed)
    for original in files * rounds:
        data = damaged(original, generator)
        try:
            with suppress(nd.FormatError):
                check(data)
        except BaseException as error:
            error.add_note(f"the file was {data!r:.1500}")
            raise


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
