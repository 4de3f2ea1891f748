"""The numbers that shape GPU launches.

None has been measured. They follow from an H100's data sheet: 132 multiprocessors of 2,048 threads,
each with 256 KB of first-level cache, over memory that is read in sectors of 32 bytes.
"""

WARP = 32
SECTOR_BYTES = 32

# A thread's widest load. With one in flight in every thread, memory is kept busy.
WIDE_BYTES = 16
MOST_LANES = 8

# Above this cost for one element a kernel is not bound by memory, and lanes only slow compilation.
WIDE_BELOW_COST = 400

# A block has this many threads, or up to LARGEST_BLOCK if they all share one reduction.
BLOCK = 256
LARGEST_BLOCK = 512

# This many threads fill the chip.
FULL = 1 << 18

# Each thread of a row takes about this many elements, so that the rows of all resident threads fit
# the first-level cache for their second and third pass. As many values are kept in registers.
ROW_SHARE = 16

# A thread folds at least this many elements before it merges with others.
LEAST_SHARE = 4

# With fewer rows than this, blocks share each row's reduction, unless one block is quick about it.
PARALLEL_ROWS = 128
LONG_ROW = 1 << 14

# One thread makes a running total up to this long. CuPy shares longer ones among threads.
LONGEST_SCAN = 1024

# Tiles grow past one turn only to keep a grid below this. CUDA allows 2**31 - 1.
MAX_BLOCKS = 1 << 30

# A replay keeps a graph for each of this many sets of addresses.
GRAPHS = 8
