"""Every number that was chosen by measurement, or that bounds a resource.

Measurements are from two cores of AMD Zen 5. Costs count vector instructions per element.
"""

# Deferral ---------------------------------------------------------------------------------------

# Results with fewer elements run at once on NumPy. A launch costs about what NumPy takes to add two
# float32 arrays of this size.
DEFER_FROM = 1 << 15

# Multiples of DEFER_FROM from which a reduction of a whole array is deferred, and one that NumPy
# would have to cast the elements for.
WHOLE_FACTOR = 8
WHOLE_CAST_FACTOR = 2

# Deferring work of a new size takes about 0.15 ms. So cheap operations on an irregular array of
# under IRREGULAR_SIZE elements run on NumPy, until a chain of them has written IRREGULAR_BYTES.
IRREGULAR_SIZE = 1 << 19
IRREGULAR_BYTES = 4 << 20

# A slice that lacks up to this many elements of an axis is taken for a stencil's, and is regular.
STENCIL_TRIM = 32

# An irregular slice of a pending array evaluates all of it, if it is no larger than this.
SLICED_BYTES = 64 << 20

# An operation with nothing to fuse with runs on NumPy if it costs at most QUICK_COST and its
# operands are smaller than QUICK_BYTES.
QUICK_COST = 6
QUICK_BYTES = 384 << 10

# Planning a graph takes as long as NumPy takes to write PLANNING_BYTES and more for each value,
# counting each call as CALL_BYTES. Once the same operations have been planned at SIZES_PLANNED
# sizes, each new size runs on NumPy for about that long before it is planned.
PLANNING_BYTES = 8 << 20
PLANNING_BYTES_PER_VALUE = 2 << 20
CALL_BYTES = 64 << 10
SIZES_PLANNED = 8

# Graphs with more than FAMILY_FROM_ROWS rows share a plan if their row counts, rounded up, agree in
# FAMILY_BITS leading bits. The arrays within one graph may differ in length by FAMILY_SPREAD.
FAMILY_FROM_ROWS = 100
FAMILY_BITS = 3
FAMILY_SPREAD = 128

# From CHAIN_FROM elements, a costly elementwise operation is deferred. A cheap one (an instruction
# or two) is deferred once NumPy has written CHAIN_BYTES for the chain of operations leading to it.
CHAIN_FROM = 1 << 13
CHAIN_BYTES = 1 << 20

# Operators and indexing become native code after this many reads and binary operators on small
# arrays. That takes 40 ms with a filled cache, on Zen 3. With the writes and other operators that
# come with those calls, Python has lost about half of that by then.
NATIVE_FROM_CALLS = 20_000

# Deferred work reads a snapshot of an array up to this size. Making or checking one takes < 1 us.
SNAPSHOT_BYTES = 16 << 10

# A pending value's weight estimates the size of its graph. Past REVIEW_WEIGHT the graph is measured
# exactly, and past CUT_WEIGHT its older part is evaluated. This keeps one compilation near 100 ms.
REVIEW_WEIGHT = 400
CUT_WEIGHT = 300
COST_PER_WEIGHT = 6
SMALL_NODE_WEIGHT = 4

# Pending work may keep alive PINNED_BYTES of memory that the program has dropped. The limit is
# checked after every REVIEW_BYTES of allocation, plus REVIEW_BYTES_PER_VALUE per pending value:
# filling that many bytes takes about as long as checking one value.
PINNED_BYTES = 24 << 20
REVIEW_BYTES = 16 << 20
REVIEW_BYTES_PER_VALUE = 16 << 10

# A stencil that overwrites this fraction of an array writes to a new buffer, and the rest is copied
# over. For arrays up to DEFER_PATCH_BYTES that is deferred too, trading a spare buffer for time.
MOST_OF_AN_ARRAY = 0.7
DEFER_PATCH_BYTES = 8 << 20

# Other threads may evaluate while a plan of this much work runs, which takes about 2 ms.
UNLOCKED_WORK = 200_000_000

# How much other pending work is examined for results that can share a kernel with the one wanted.
SIBLING_SEARCH = 96

# Scheduling -------------------------------------------------------------------------------------

# Loops up to UNROLLED long are unrolled. Up to SHORT, the extent is compiled in and the cost model
# decides. Either way a kernel's cost stays under UNROLL_BUDGET.
UNROLLED = 4
SHORT = 32
UNROLL_BUDGET = 900

# In a nest of short loops, only the inner loops, up to this many iterations, get constant extents.
SHORT_NEST = 1 << 13

# LLVM takes more than linear time over a kernel that costs more than this.
KERNEL_LENGTH = 1500

# The same for the elementwise work that is fused into a product, whose code is repeated five times.
EPILOGUE_LENGTH = 300

# A kernel with fewer iterations than this is not specialised, so that it is compiled only once.
TINY_KERNEL = 256

# A value this many times larger than the arrays that it comes from is recomputed, and not stored,
# unless each element costs more than KEEP_EXPANDED_COST.
EXPANSION = 4
KEEP_EXPANDED_COST = 300

# Such a value may be stored anyway if it fits the last-level cache and this many kernels need it.
KEEP_EXPANDED_KERNELS = 4

# A value that the program refers to, and that costs no more than this many reads, is stored only on
# its second use.
KEEP_HELD_READS = 8

# Costs, in order: reading or writing one element of an array that fits the last-level cache; the
# same for one that does not; one step of a scan, which is not vectorised; rereading what the kernel
# has just read; and the total overhead of one more kernel.
MEMORY_COST = 6
MAIN_MEMORY_COST = 24
LAST_CACHE_BYTES = 16 << 20
SCAN_COST = 24
NEARBY_COST = 2
KERNEL_COST = 50_000
MAX_RECOMPUTATIONS = 64

# With fewer rows than this, threads share each row's reduction.
PARALLEL_ROWS = 16

# With fewer rows than this, reductions that all read the same long arrays share one pass over them.
SHARED_WALK_ROWS = 256

# Arrays up to this size stay in the second-level cache, whichever way they are walked.
CACHED_BYTES = 256 << 10

# Column sums stay in registers if the matrix is cached and at most REGISTER_COLUMNS wide, or
# uncached and a quarter of that. Otherwise they accumulate in a row of totals, COLUMN_TILE of which
# fit the first-level cache.
REGISTER_COLUMNS = 64
COLUMN_TILE = 2048
ROWS_PER_PARTIAL = 64
COST_PER_PARTIAL = 1 << 14
PARTIAL_ELEMENTS = 1 << 17

# Padding, in elements, between rows of totals, so that no thread prefetches another thread's row.
PARTIAL_GAP = 64

# A value that two passes over a row need is kept between them if it costs this much.
KEEP_FROM_COST = 8
ROW_BUFFER_BYTES = 256 << 10
ROW_BUFFERS = 4

# A task takes about 3 us: thirty times what claiming it costs.
TASK_COST = 400_000
MAX_TASKS = 512
TILE_ALIGNMENT = 64

# Task counts below this are rounded down to a power of two, which most thread counts divide evenly.
FEW_TASKS = 16

# Tasks that walk down all the rows take at least this many columns, which prefetching needs.
STRIP_COLUMNS = 512

# The CPU back end -------------------------------------------------------------------------------

# Cost limits for a loop body: to process two vector registers per iteration; to process four, if it
# only reduces a long run; and to get a separate masked tail.
DOUBLE_LANES_BELOW = 48
QUADRUPLE_LANES_BELOW = 12
PEEL_BELOW = 24

# A kernel that has done HOT_WORK, about 20 ms, is recompiled. A loop then processes HOT_REGISTERS
# vector registers per iteration if it runs at least HOT_LENGTH times, has at most HOT_MOVES loads
# and stores, and has HOT_INTENSITY computations for each of them. That makes exp or sin 25% faster.
HOT_WORK = 2_000_000_000
HOT_LENGTH = 128
HOT_INTENSITY = 2
HOT_MOVES = 16
HOT_REGISTERS = 4

# Recompiling waits for another HOT_WORK per this many instructions, which take 20 ms to compile.
HOT_SIZE_STEP = 64

# A loop body longer than this already saturates the processor, and has no registers to spare.
HOT_SIZE = 700

# The prefetch distance of a masked load. Without prefetching, such loops run three times slower.
PREFETCH_BYTES = 2048

# A kernel that stores more than this uses non-temporal stores, which skip reading the old contents.
STREAM_FROM_BYTES = 24 << 20

# A transposed read takes this many bytes from each of this many rows at a time.
TRANSPOSE_BYTES = 128
TRANSPOSE_WIDTH = 256

# That is too many rows for the processor to follow, so each is prefetched this many bytes ahead.
TRANSPOSE_AHEAD = 128

# Idle workers poll SPINS times, about 0.3 ms, and then sleep. Waking one costs the caller 5 us,
# which is not worthwhile for fewer than WAKE_FROM_TASKS tasks. It is woken anyway once it has
# missed WAKE_AFTER_TASKS tasks, since the program is probably running small kernels in a loop.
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
SOURCE_CACHE_ENTRIES = 4096

# A replay keeps its temporaries between calls if they are this small.
KEPT_TEMPORARY_BYTES = 256 << 10
DISK_CACHE_BYTES = 256 << 20

# Below POOL_FROM_BYTES malloc reuses memory by itself. Above it, fresh pages cost five times what
# a kernel takes to fill them.
POOL_FROM_BYTES = 64 << 10
POOL_BYTES = 1 << 30
POOL_BLOCKS = 128

# A block that has been idle this long goes back to the operating system. Fresh pages are mapped at
# over 1 GB/s, so allocating the block again takes less time than it was idle.
POOL_IDLE_SECONDS = 1.0

# Zero arrays from this size use the operating system's zero pages, which are mapped on first use.
UNTOUCHED_FROM_BYTES = 4 << 20

# Regions ----------------------------------------------------------------------------------------

# One statement keeps up to REGION_VARIANTS regions. It compiles FREE_COMPILATIONS of them at will,
# and one more for each RUNS_PER_COMPILATION times that it is reached.
REGION_VARIANTS = 64
FREE_COMPILATIONS = 24
RUNS_PER_COMPILATION = 1000

# A statement that reads a number which a trace has already been made for at this many values is
# left to Python.
MOST_TRACED_VALUES = 12

# Native code compiles in at most this many values of a number that it needs as a constant.
MOST_PINNED_VALUES = 4

# Python stops asking for a region at a statement that has had none this many times in a row, and
# stops looking for any in a loop or a function after BARREN_RUNS.
REFUSALS_UNTIL_IDLE = 3
BARREN_RUNS = 16

# Leaving a region early and entering it again takes about 10 us. After EARLY_EXITS of those, it has
# to have done WORK_PER_EXIT for each, where 1 is about a nanosecond of native code.
EARLY_EXITS = 16
WORK_PER_EXIT = 200

# A run that does less than SLIGHT_WORK takes longer to enter than Python would take. An operation
# on arrays counts as OPERATION_WORK. After SLIGHT_RUNS in a row a statement tries its region ever
# more rarely, and after SLIGHT_VISITS no longer.
SLIGHT_WORK = 60
OPERATION_WORK = 10
SLIGHT_RUNS = 32
SLIGHT_VISITS = 4096

# In the same units: starting a function's shell, and asking for a region where none suits.
SHELL_WORK = 110
MISS_WORK = 25

# A function that recurses through its own decorator is just called from this depth on.
DEEPEST_RECURSION = 16

# Entering a region takes as long as WORTHWHILE_OPERATIONS operations on small arrays, and more for
# each input and result. Fusing an operation on ELEMENTS_PER_OPERATION elements saves as much as one
# more. A lone operation is worth it from WORTHWHILE_SIZE elements.
WORTHWHILE_OPERATIONS = 8
ELEMENTS_PER_OPERATION = 2000
WORTHWHILE_SIZE = 1 << 16

# A loop first pauses, to run signal handlers and release the GIL, after FIRST_PAUSE units of work.
FIRST_PAUSE = 50_000
PAUSE = 5_000_000

# A kernel's task does at least REGION_TASK_COST. A launch of REGION_UNLOCKED_WORK releases the
# GIL. COST_PER_WORK of those units take about a nanosecond.
REGION_TASK_COST = 60_000
REGION_TASKS = 64
REGION_UNLOCKED_WORK = 2_000_000
COST_PER_WORK = 32

# A loop finds by trial whether to share kernels of under BRIEF_WORK among threads. It compares
# samples of SAMPLE_SECONDS, at least TRIAL_GAP_SECONDS apart, and loses TRIAL_LOSS of its time to
# that. Once it has become SLOWED times as slow, the next trial comes SLOWED_HASTE times as soon.
BRIEF_WORK = 16_000_000
SAMPLE_SECONDS = 0.0005
TRIAL_GAP_SECONDS = 0.005
TRIAL_LOSS = 0.01
SLOWED = 1.5
SLOWED_HASTE = 8

# A region leaves a matrix product of more multiplications than this to BLAS, unless it has
# MANY_RESULTS.
REGION_PRODUCT_WORK = 1 << 27

# A smaller result is copied out of its buffer, which is kept for the next call.
REGION_COPIED_BYTES = 32 << 10

# A pending array that is broadcast or needed again is stored if an element costs STORED_FROM_COST,
# and any is once it costs LONGEST_FUSED.
STORED_FROM_COST = 8
LONGEST_FUSED = 600

# A reduction of up to this many elements for each result is elementwise work on slices.
ELEMENTWISE_FOLD = 8

# One kernel stores up to this many arrays.
STORED_TOGETHER = 6

# Slices of a pending array each compute their own elements, until together they cost this much.
SLICED_COST = 96

# From this cost, an operation on what a mask selects tests each vector for a selected element.
SKIPPED_FROM_COST = 20

# From this size, the C library maps fresh pages for zeros, which cost nothing until they are used.
UNTOUCHED_ZEROS_BYTES = 32 << 20

# The work of one call of the C maths library. Its `fmod` takes a step for each bit of a quotient.
LIBRARY_WORK = 20
REMAINDER_WORK = 1_000

# The work of drawing one random number.
DRAW_WORK = 5

# A region's call into Python takes about DELEGATED_WORK. Python itself runs a loop of fewer than
# DELEGATING_LOOP_NODES of syntax in less time. A result is copied unless it has ADOPTED_BYTES.
DELEGATED_WORK = 1_500
DELEGATING_LOOP_NODES = 150
ADOPTED_BYTES = 512 << 10

# Limits on one region: the values that it guards, the items of a container that it goes through,
# the statements that it evaluates, and its depth of calls.
MOST_READINGS = 20_000
MOST_ITEMS = 2_000
MOST_EVALUATED = 50_000
DEEPEST_CALL = 16
LARGEST_FOLDED_EXPONENT = 4096

# A loop over a range is unrolled up to SHORT_UNROLL times where it has to be, and up to LONG_UNROLL
# times if it is differentiated or runs on a GPU.
SHORT_UNROLL = 16
LONG_UNROLL = 2_000

# Native code unrolls a loop over a list, or takes a list as an operand, up to this length. One
# region unrolls MOST_UNROLLED iterations in all.
LONGEST_LIST = 64
MOST_UNROLLED = 256

# Native code reads lists and dicts that are nested this deep, and repeats a list this many times.
DEEPEST_CONTAINER = 4
LONGEST_REPEAT = 1 << 26

# Whole programs ---------------------------------------------------------------------------------

# In nanoseconds: loading the compiler, and compiling a region and each operation in it.
LOADING_COST = 60e6
REGION_COST = 30e6
OPERATION_COST = 1e6

# Translating starts again about once for this many operations.
OPERATIONS_PER_ATTEMPT = 400

# Translating a region takes MOMENT_COST for each moment that it counts. One piece's regions may
# take FREE_TRANSLATING, and beyond that what it is worth and VISIT_WORTH for each visit.
MOMENT_COST = 60e3
FREE_TRANSLATING = 500e6
VISIT_WORTH = 20e3

# The C library keeps up to this much freed memory at the top of its heap.
KEPT_HEAP_BYTES = 256 << 20

# Each worker of a pool of processes compiles for itself, and may not live long.
WORKER_COST_FACTOR = 3

# Taking a piece over costs as much as TAKEOVER_WORK of a region's units of work. The piece goes
# back to Python for good once it has lost MOST_LOST_WORK, which is about what a compilation takes.
TAKEOVER_WORK = 75
MOST_LOST_WORK = 400_000

# A piece waits for up to MOST_AWAITED around it to be compiled, for one compilation's cost each. It
# does not if each execution saves AMPLE_SAVING times what taking it over costs.
MOST_AWAITED = 4
AMPLE_SAVING = 20

# A piece is looked at each time that it would have saved SAMPLE_WORK more, and estimated afresh for
# each ESTIMATE_EVERY. If it saves little, the gaps grow SAMPLE_GROWTH times. After EVEN_SAMPLES
# looks they grow in any case.
EVEN_SAMPLES = 32
SAMPLE_WORK = 2e6
ESTIMATE_EVERY = 16e6
SAMPLE_GROWTH = 8

# Counting stops in a function or a loop that has run this many times with nothing to gain.
IDLE_FROM = 4000

# An estimate takes a loop to run UNKNOWN_TRIPS times if it cannot tell, and a callee to have at
# most MOST_ESTIMATED_OPERATIONS.
UNKNOWN_TRIPS = 100
MOST_ESTIMATED_OPERATIONS = 500

# Accuracy ---------------------------------------------------------------------------------------

# This many elements are added in their own dtype, as each lane of NumPy's pairwise sum adds them.
PLAIN_SUM = 16

# In a region, NumPy's own loop adds up a whole array of this many floats, as quickly as a kernel.
NUMPYS_SUM = 128

# This many float64 elements are added with no compensation, which leaves 14 digits at the worst.
PLAIN_FLOAT64_SUM = 64

# In a float32 array of over ONE_PASS_FROM elements, a variance over up to ONE_PASS_VARIANCE
# elements is computed in one pass, shifted by the first element. Cancellation can lose as many
# float64 digits as the element count has, which still leaves float32 precision.
ONE_PASS_FROM = 1 << 19
ONE_PASS_VARIANCE = 1 << 22

# On the NumPy path, columns up to this long are summed sequentially. In the worst case that leaves
# 5 digits of float32, and 13 of float64.
NAIVE_FLOAT32_SUM = 128
NAIVE_FLOAT64_SUM = 1024

# A fused dot product sums up to this many float32 terms in float32 lanes, and more in float64.
FLOAT32_DOT = 4096

# Matrix products --------------------------------------------------------------------------------

# A product is fused, and not given to BLAS, if it sums this few terms or has this few results.
FUSED_DEPTH = 8
FUSED_RESULTS = 64

# Up to OWN_PRODUCT_WORK multiplications per matrix, our own product is as fast as BLAS, and can be
# deferred. It is worth a launch from DEFER_PRODUCT_WORK multiplications.
OWN_PRODUCT_WORK = 1 << 31
DEFER_PRODUCT_WORK = 1 << 21

# With this many results, it is as fast as BLAS however long it is, and up to twice as fast if one
# side is short. Fewer results make too few tasks.
MANY_RESULTS = 1 << 16

# Past this many rows, `x @ x.T` is quicker on BLAS, which computes only one triangle of it.
SYMMETRIC_SIDE = 256

# A slab of the second matrix fills half to two thirds of the first-level cache. Copying it takes as
# long as PRODUCT_PACKING_ROWS rows of the product, and it is reused for up to PRODUCT_CHUNK_ROWS.
PRODUCT_SLAB_VECTORS = 512
PRODUCT_CHUNK_ROWS = 512
PRODUCT_PACKING_ROWS = 12
PRODUCT_ROWS_AHEAD = 16

# A product is split into PRODUCT_TASKS_PER_THREAD tasks for each thread, if that leaves each with
# PRODUCT_TASK_WORK vector operations. How it is split changes no bit of the result.
PRODUCT_TASKS_PER_THREAD = 4
PRODUCT_TASK_WORK = 20_000

# If the result is at most STAGED_SIDE wide and the operands have STAGED_ELEMENTS elements, the
# inner dimension is split into PRODUCT_TASKS ranges, whose partial products are summed.
PRODUCT_TASKS = 16
STAGED_SIDE = 128
STAGED_ELEMENTS = 1 << 20

# Neural networks --------------------------------------------------------------------------------

# Attention scores this many keys at a time: a multiple of every tile's height, which leaves room in
# the first-level cache for the queries. Longer queries or values than ATTENTION_WIDTH do not fit a
# thread's scratch memory, and fewer than FEWEST_QUERIES would leave most lanes empty.
ATTENTION_KEYS = 48
ATTENTION_WIDTH = 2048
FEWEST_QUERIES = 4

# Where attention is composed of matrix products, it takes as many queries at a time as have
# SCORES_PER_BLOCK scores, but at least QUERIES_PER_BLOCK.
SCORES_PER_BLOCK = 1 << 22
QUERIES_PER_BLOCK = 64

# A depthwise convolution packs a block of about DEPTHWISE_BYTES, which has DEPTHWISE_ROWS rows of
# windows if it can. DEPTHWISE_PIXELS and DEPTHWISE_TAPS are the most that its scratch memory holds.
DEPTHWISE_BYTES = 96 << 10
DEPTHWISE_ROWS = 4
DEPTHWISE_PIXELS = 2048
DEPTHWISE_TAPS = PRODUCT_SLAB_VECTORS // 4

# Its tile has one of these numbers of sums, as it takes eight to hide a multiply-add's latency.
DEPTHWISE_RUNS = (7, 8)

# Packing a pixel and storing a result cost as much as this many taps.
DEPTHWISE_PACKING = 16

# A convolution with at most this many output channels runs along the image's rows instead.
FEW_CHANNELS = 4

# With this many, the input is read so often that it pays to copy it into a more compact layout.
MANY_CHANNELS = 128

# Bringing a pixel's channels together speeds the product by a tenth. From strided images that do
# not fit the last-level cache, it takes five times as long as a copy that keeps their order.
GATHERED_IMAGE_BYTES = 32 << 20

# Pixels that are a multiple of this many bytes apart crowd into two sets of the first-level cache.
CROWDING_BYTES = 2048

# The gradient of fewer weights than this is summed in up to WEIGHT_PARTS separate tasks, if
# each sum is long.
FEW_WEIGHTS = 1 << 17
WEIGHT_PARTS = 8
WEIGHT_PARTS_FROM_DEPTH = 1536

# Routines ---------------------------------------------------------------------------------------

# The fewest scalar steps in a task (about 3 us), and the most tasks in a launch.
ROUTINE_TASK_STEPS = 8192
ROUTINE_TASKS = 64

# A record up to this long is copied by a few inline moves, and a longer one by `memcpy`.
FIXED_RECORD_BYTES = 32

# A gather that transposes walks this many of its source's rows at a time.
ROWS_READ_ACROSS = 16

# A plain copy is worth running on several threads from this many times DEFER_FROM elements.
THREADED_COPY_FACTOR = 4

# A task that counts into private bins gets at least this many elements per bin.
ELEMENTS_PER_BIN = 4

# One table look-up takes about SEARCH_COST steps. A table up to SCANNED_BYTES is scanned linearly
# instead, for a vector of values at a time.
SEARCH_COST = 16
SCANNED_BYTES = 256

# Top-k ranks its candidates by comparing all pairs, for k up to this.
RANKED_UP_TO = 256

# A pivot is chosen from about this many elements, which take 4 us to sort.
PIVOT_SAMPLES = 1024

# One Fourier transform of this length per vector lane fills half of the second-level cache. Longer
# transforms, and batches of fewer than FEWEST_TRANSFORMS, are split into row and column transforms.
LONGEST_TRANSFORM = 4096
FEWEST_TRANSFORMS = 8
TRANSFORM_TABLES = 16

# A stack of at least ELIMINATED_MATRICES matrices, up to ELIMINATED_SIDE wide, is solved with one
# matrix per vector lane instead of by LAPACK.
ELIMINATED_MATRICES = 64
ELIMINATED_SIDE = 16
