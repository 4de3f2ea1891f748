"""Every number that was chosen by measurement, or that bounds a resource.

Measurements are from two cores of AMD Zen 5. Costs count vector instructions per element.
"""

# Deferral ---------------------------------------------------------------------------------------

# Results with fewer elements run at once on NumPy. A launch costs about what NumPy takes to add two
# float32 arrays of this size.
DEFER_FROM = 1 << 15

# The same point, as a multiple of that, for a sum and for a maximum of a whole array.
WHOLE_SUM_FACTOR = 2
WHOLE_EXTREME_FACTOR = 8

# A lone operation that costs this little, on operands smaller than this, goes to NumPy after all.
QUICK_COST = 6
QUICK_BYTES = 384 << 10

# Planning a graph takes as long as NumPy takes to write this much, where each call counts for
# CALL_BYTES. Once the same operations have been planned at SIZES_PLANNED sizes, each further size
# stays on NumPy for about that long.
PLANNING_BYTES = 8 << 20
CALL_BYTES = 64 << 10
SIZES_PLANNED = 8

# Graphs with more than FAMILY_FROM_ROWS rows share a plan if their counts of rows, rounded up,
# agree in FAMILY_BITS leading bits. A graph's own arrays may differ in length by FAMILY_SPREAD.
FAMILY_FROM_ROWS = 100
FAMILY_BITS = 3
FAMILY_SPREAD = 128

# From this size, a costly elementwise operation is deferred. One of an instruction or two is
# deferred once the operations that led to it have had NumPy write CHAIN_BYTES.
CHAIN_FROM = 1 << 13
CHAIN_BYTES = 1 << 20

# Deferred work reads a copy of an array up to this size, which takes under 1 us to make or check.
SNAPSHOT_BYTES = 16 << 10

# A pending value's weight estimates the graph behind it. Past REVIEW_WEIGHT the graph is
# measured, and past CUT_WEIGHT its older part is evaluated. This keeps one compilation near 100 ms.
REVIEW_WEIGHT = 400
CUT_WEIGHT = 300
COST_PER_WEIGHT = 6
SMALL_NODE_WEIGHT = 4

# Pending work may keep this much memory alive that the program has dropped. That is checked
# whenever values have taken REVIEW_BYTES more, and REVIEW_BYTES_PER_VALUE for each that is pending,
# which takes about as long to fill as a value takes to look over.
PINNED_BYTES = 24 << 20
REVIEW_BYTES = 16 << 20
REVIEW_BYTES_PER_VALUE = 16 << 10

# A stencil that overwrites this share of an array goes to new memory, and the rest is copied. For
# arrays up to DEFER_PATCH_BYTES even that is deferred: it saves time, and takes a spare buffer.
MOST_OF_AN_ARRAY = 0.7
DEFER_PATCH_BYTES = 8 << 20

# How much other pending work is examined for results that can share a kernel with the one wanted.
SIBLING_SEARCH = 96

# Scheduling -------------------------------------------------------------------------------------

# Loops up to UNROLLED long are unrolled. Up to SHORT, the extent is compiled in and the cost model
# decides. Either way a kernel's cost stays under UNROLL_BUDGET.
UNROLLED = 4
SHORT = 32
UNROLL_BUDGET = 900

# Of a nest of short loops, only an inner part with this many iterations is compiled in.
SHORT_NEST = 1 << 13

# LLVM takes more than linear time over a kernel that costs more than this.
KERNEL_LENGTH = 1500

# A kernel with fewer iterations than this is not specialised, so that it is compiled only once.
TINY_KERNEL = 256

# A value this many times larger than the arrays that it comes from is recomputed, and not stored,
# unless each element costs more than KEEP_EXPANDED_COST.
EXPANSION = 4
KEEP_EXPANDED_COST = 300

# Nor does that hold for one that fits the last cache, once this many kernels need it.
KEEP_EXPANDED_KERNELS = 4

# A value that the program refers to, and that costs no more than this many reads, is stored only on
# its second use.
KEEP_HELD_READS = 8

# Costs of reading or writing one element of an array that fits the last cache, and of one that does
# not; of one step of a scan, which is not vectorised; of reading again what a kernel has just read;
# and of one more kernel in all.
MEMORY_COST = 6
MAIN_MEMORY_COST = 24
LAST_CACHE_BYTES = 16 << 20
SCAN_COST = 24
NEARBY_COST = 2
KERNEL_COST = 50_000
MAX_RECOMPUTATIONS = 64

# With fewer rows than this, threads share each row's reduction.
PARALLEL_ROWS = 16

# Rows that all read the same long arrays do so in one walk, if there are fewer of them than this.
SHARED_WALK_ROWS = 256

# Arrays up to this size stay in the second-level cache, whichever way they are walked.
CACHED_BYTES = 256 << 10

# Down the columns of a matrix this narrow, sums stay in registers, if it is in the cache or a
# quarter as wide. Others are added to a row of totals,
# COLUMN_TILE of which fit the first-level cache.
REGISTER_COLUMNS = 64
COLUMN_TILE = 2048
ROWS_PER_PARTIAL = 64
COST_PER_PARTIAL = 1 << 14
PARTIAL_ELEMENTS = 1 << 17

# Rows of totals lie this many elements apart, or prefetching takes one thread's for another.
PARTIAL_GAP = 64

# A value that two passes over a row need is kept between them if it costs this much.
KEEP_FROM_COST = 8
ROW_BUFFER_BYTES = 256 << 10
ROW_BUFFERS = 4

# A task takes about 3 us: thirty times what claiming it costs.
TASK_COST = 400_000
MAX_TASKS = 512
TILE_ALIGNMENT = 64

# Fewer tasks than this come in a power of two, which most numbers of threads can share evenly.
FEW_TASKS = 16

# Tasks that walk down all the rows take at least this many columns, which prefetching needs.
STRIP_COLUMNS = 512

# The CPU back end -------------------------------------------------------------------------------

# Loop bodies up to this cost work on two registers at once, or four if they only fold a long run;
# and have their own masked tail.
DOUBLE_LANES_BELOW = 48
QUADRUPLE_LANES_BELOW = 12
PEEL_BELOW = 24

# A kernel that has done this much work, about 20 ms, is compiled again. Each loop that runs at
# least HOT_LENGTH times, and computes HOT_INTENSITY times for each of at most HOT_MOVES loads and
# stores, then works on HOT_REGISTERS registers at once. That takes a quarter off exp or sin.
HOT_WORK = 2_000_000_000
HOT_LENGTH = 128
HOT_INTENSITY = 2
HOT_MOVES = 16
HOT_REGISTERS = 4

# It waits that long again for each this many instructions, which take about 20 ms to compile.
HOT_SIZE_STEP = 64

# A longer body than this keeps the processor busy as it is, and has no registers to spare.
HOT_SIZE = 700

# How far ahead a masked load asks for memory. Without it, such loops run three times slower.
PREFETCH_BYTES = 2048

# A kernel that stores more than this writes past the caches, and so need not read what it replaces.
STREAM_FROM_BYTES = 24 << 20

# A transposed read takes this many bytes from each of this many rows at a time.
TRANSPOSE_BYTES = 128
TRANSPOSE_WIDTH = 256

# Idle workers poll this many times, about 0.3 ms, and then sleep. A sleeper takes 5 us of the
# caller's time to wake, which fewer tasks than WAKE_FROM_TASKS do not repay. It is woken anyway
# once it has missed WAKE_AFTER_TASKS, since that is probably a loop of small kernels.
SPINS = 12_000
WAKE_FROM_TASKS = 4
WAKE_AFTER_TASKS = 16

# Every 5 us a waiting thread offers its core to others, such as the threads of BLAS.
SPINS_PER_YIELD = 256

# Caches and pools -------------------------------------------------------------------------------

LAYOUT_CACHE_ENTRIES = 8192
STEP_CACHE_ENTRIES = 2048
PLAN_CACHE_ENTRIES = 1024
KERNEL_CACHE_ENTRIES = 1024
MODULES_PER_LINKER = 32
JIT_CACHE_ENTRIES = 64

# A replay keeps its temporaries between calls if they are this small.
KEPT_TEMPORARY_BYTES = 256 << 10
DISK_CACHE_BYTES = 256 << 20

# Below POOL_FROM_BYTES malloc reuses memory by itself. Above it, fresh pages cost five times what
# a kernel takes to fill them.
POOL_FROM_BYTES = 64 << 10
POOL_BYTES = 1 << 30
POOL_BLOCKS = 128

# A block that has been idle this long goes back to the operating system. Fresh pages come at over
# 1 GB a second, so a program that comes back later loses less time than it was away.
POOL_IDLE_SECONDS = 1.0

# Zeros from this size are left to the operating system, which gives a page only once it is used.
UNTOUCHED_FROM_BYTES = 4 << 20

# Accuracy ---------------------------------------------------------------------------------------

# This many elements are added in their own dtype, as each lane of NumPy's pairwise sum adds them.
PLAIN_SUM = 16

# This many float64 elements are added with no compensation, which leaves 14 digits at the worst.
PLAIN_FLOAT64_SUM = 64

# In a float32 array past ONE_PASS_FROM elements, a variance of up to ONE_PASS_VARIANCE is taken in
# one pass, about the first of them. Cancellation can cost as many of float64's digits as the count
# has, which still leaves those of float32.
ONE_PASS_FROM = 1 << 19
ONE_PASS_VARIANCE = 1 << 22

# On NumPy's path, columns up to this long are added in turn. At the very worst that leaves 5 digits
# of float32, and 13 of float64.
NAIVE_FLOAT32_SUM = 128
NAIVE_FLOAT64_SUM = 1024

# A fused product adds this many float32 terms in float32, across lanes, and more in float64.
FLOAT32_DOT = 4096

# Matrix products --------------------------------------------------------------------------------

# A product is fused, and not given to BLAS, if it sums this few terms or has this few results.
FUSED_DEPTH = 8
FUSED_RESULTS = 64

# Up to this many multiplications for each matrix, our own product is as quick as BLAS, and can be
# deferred. It repays a launch from DEFER_PRODUCT_WORK.
OWN_PRODUCT_WORK = 1 << 31
DEFER_PRODUCT_WORK = 1 << 21

# A slab of the second matrix fills half to two thirds of the first-level cache. Copying it costs 3%
# when it serves this many rows.
PRODUCT_SLAB_VECTORS = 512
PRODUCT_CHUNK_ROWS = 192
PRODUCT_ROWS_AHEAD = 16

# A product is cut into more tasks, up to this many, while each has this many vector operations.
PRODUCT_TASKS = 16
PRODUCT_TASK_WORK = 20_000

# A result no wider than this, of operands with this many elements, is summed from PRODUCT_TASKS
# stretches of the depth.
STAGED_SIDE = 128
STAGED_ELEMENTS = 1 << 20

# Routines ---------------------------------------------------------------------------------------

# A task takes at least this many scalar steps, about 3 us, and a launch has at most this many.
ROUTINE_TASK_STEPS = 8192
ROUTINE_TASKS = 64

# A record up to this long is copied by a few moves that are compiled in, and a longer by `memcpy`.
FIXED_RECORD_BYTES = 32

# A gather that transposes walks this many of its source's rows at a time.
ROWS_READ_ACROSS = 16

# Threads repay the launch of a plain copy from this many times DEFER_FROM elements.
THREADED_COPY_FACTOR = 4

# A task that counts into bins of its own has at least this many elements for each of them.
ELEMENTS_PER_BIN = 4

# One look-up in a table takes about this many steps. A table up to this size is read from end to
# end, for a vector of values at a time.
SEARCH_COST = 16
SCANNED_BYTES = 256

# Up to this many of a row's best elements are ranked by comparing all pairs of candidates.
RANKED_UP_TO = 256

# A pivot is chosen from about this many elements, which take 4 us to sort.
PIVOT_SAMPLES = 1024

# A vector's worth of Fourier transforms of this length fills half of the second-level cache. Longer
# ones, and fewer than FEWEST_TRANSFORMS, are cut into the rows and columns of a matrix.
LONGEST_TRANSFORM = 4096
FEWEST_TRANSFORMS = 8
TRANSFORM_TABLES = 16

# A stack of this many matrices, up to this wide, is solved a vector at a time and not by LAPACK.
ELIMINATED_MATRICES = 64
ELIMINATED_SIDE = 16
