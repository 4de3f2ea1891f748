// Runs a grid on one core. Each thread is a coroutine that gives way only where it has to wait, so
// one warp runs as far ahead of the others as CUDA allows, and a missing barrier shows. Blocks, and
// the threads of every other block, run backwards.
#include <cstring>
#include <ucontext.h>

struct Index { unsigned x; };
using Entry = void (*)(const void*);

namespace {
constexpr unsigned WARP = 32, MOST = 1024, STACK = 1 << 16;
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Thread {
  void* resume[5];
  State state;
  bool has_stack;
  void* place;
  unsigned lane;
  unsigned long long given, taken;
} threads[MOST];

alignas(64) char stacks[MOST][STACK];
void* scheduler[5];
Entry entry;
const void* words;
const char* fault;
}  // namespace

extern "C" { Index threadIdx, blockIdx; }

// These jumps take nanoseconds. swapcontext makes a system call, so it only sets a stack up.
[[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] static void give_way(State state, void* place) {
  Thread& self = threads[threadIdx.x];
  self.state = state, self.place = place;
  if (!__builtin_setjmp(self.resume)) jump(scheduler);
}

static void live() {
  for (;;) entry(words), give_way(DONE, nullptr);
}

[[gnu::noinline]] static void resume(unsigned number) {
  threadIdx.x = number;
  if (__builtin_setjmp(scheduler)) return;
  if (threads[number].has_stack) jump(threads[number].resume);
  threads[number].has_stack = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[number], 0, STACK};
  makecontext(&context, live, 0);
  setcontext(&context);
}

static bool are_together(const Thread* first, unsigned count) {
  for (unsigned n = 1; n < count; ++n)
    if (first[n].state != first->state || first[n].place != first->place) return false;
  return true;
}

static bool run_warp(unsigned first, bool backwards) {
  for (Thread* warp = threads + first;;) {
    for (unsigned n = 0; n < WARP; ++n) resume(first + (backwards ? WARP - 1 - n : n));
    if (!are_together(warp, WARP)) return false;
    if (warp->state != AT_SHUFFLE) return true;
    for (unsigned n = 0; n < WARP; ++n) warp[n].taken = warp[warp[n].lane % WARP].given;
  }
}

static bool run_block(unsigned count, bool backwards) {
  do {
    for (unsigned n = 0; n < count; n += WARP)
      if (!run_warp(backwards ? count - WARP - n : n, backwards)) return false;
    if (!are_together(threads, count)) return false;
  } while (threads->state != DONE);
  return true;
}

extern "C" {
// Returns what went wrong, if anything did.
const char* launch(Entry kernel, const void* arguments, unsigned blocks, unsigned count) {
  if (!blocks || !count || count % WARP || count > MOST) return "the grid is not valid";
  entry = kernel, words = arguments, fault = nullptr;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    if (run_block(count, blockIdx.x % 2)) continue;
    for (Thread& thread : threads) thread.has_stack = false;
    return "threads do not all reach the same barrier or shuffle";
  }
  return fault;
}

void __syncthreads() { give_way(AT_BARRIER, __builtin_return_address(0)); }

unsigned long long exchange(unsigned long long value, unsigned lane) {
  Thread& self = threads[threadIdx.x];
  self.given = value, self.lane = lane;
  give_way(AT_SHUFFLE, nullptr);
  return self.taken;
}

float widen_float16(unsigned short bits) {
  _Float16 half;
  std::memcpy(&half, &bits, sizeof half);
  return half;
}

unsigned short narrow_float16(float x) {
  const _Float16 half = x;
  unsigned short bits;
  std::memcpy(&bits, &half, sizeof bits);
  return bits;
}

// Kernels are compiled with the sanitizer's checks, which call these.
void __ubsan_handle_type_mismatch_v1() { fault = "an access is misaligned"; }
void __ubsan_handle_out_of_bounds() { fault = "an index is outside a local or shared array"; }
}
