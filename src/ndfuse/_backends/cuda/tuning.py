"""The numbers that shape GPU launches.

None has been measured. They follow from an H100's data sheet: 132 multiprocessors of 2,048 threads,
each with 256 KB of first-level cache, over memory that is read in sectors of 32 bytes.
"""

WARP = 32
SECTOR_BYTES = 32

# A thread's widest load. One such load in flight per thread saturates memory bandwidth.
WIDE_BYTES = 16
MOST_LANES = 8

# Above this cost per element a kernel is compute-bound, and extra lanes only slow compilation.
WIDE_BELOW_COST = 400

# A block has this many threads, or up to LARGEST_BLOCK if they all share one reduction.
BLOCK = 256
LARGEST_BLOCK = 512

# This many threads fill the chip.
FULL = 1 << 18

# Each thread takes about this many elements of a row, so that the rows of all resident threads stay
# in the first-level cache for later passes. It is also the most row values kept in registers.
ROW_SHARE = 16

# A thread reduces at least this many elements before it merges with others.
LEAST_SHARE = 4

# With fewer than PARALLEL_ROWS rows, a row longer than LONG_ROW is reduced by several blocks.
PARALLEL_ROWS = 128
LONG_ROW = 1 << 14

# A scan up to this long runs in one thread. Longer ones go to CuPy's parallel scan.
LONGEST_SCAN = 1024

# Tiles grow past one turn only to keep a grid below this. CUDA allows 2**31 - 1.
MAX_BLOCKS = 1 << 30

# A replay keeps a graph for each of this many sets of addresses.
GRAPHS = 8
