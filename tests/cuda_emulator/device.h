// What CUDA gives a kernel, for g++. It includes no header, which keeps each compilation short.
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
unsigned long long exchange(unsigned long long value, unsigned lane);
float widen_float16(unsigned short);
unsigned short narrow_float16(float);

#define BOTH(name, ...) double name(__VA_ARGS__(double)); float name##f(__VA_ARGS__(float));
#define ONE(T) T
#define TWO(T) T, T
#define THREE(T) T, T, T
BOTH(sqrt, ONE) BOTH(floor, ONE) BOTH(ceil, ONE) BOTH(trunc, ONE) BOTH(rint, ONE) BOTH(fabs, ONE)
BOTH(sin, ONE) BOTH(cos, ONE) BOTH(tan, ONE) BOTH(fmod, TWO) BOTH(copysign, TWO) BOTH(fma, THREE)
}

static inline long long min(long long a, long long b) { return a < b ? a : b; }

template <class T> static T __shfl_sync(unsigned, T value, unsigned lane) {
  union { unsigned long long bits; T value; } both = {0};
  both.value = value;
  both.bits = exchange(both.bits, lane);
  return both.value;
}
