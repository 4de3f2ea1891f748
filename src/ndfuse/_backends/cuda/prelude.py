"""What every kernel's source starts with. It includes no header, so NVRTC needs no toolkit."""

PRELUDE = r"""
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef float f32; typedef double f64;
#define INLINE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define LANES(count) UNROLLED for (int l = 0; l < count; ++l)

template <int N> struct Arguments { i64 at[N]; };

template <class To, class From> INLINE To as(From x) {
  union { From from; To to; } both;
  both.from = x;
  return both.to;
}

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Wide { T at[N]; };

// Views start anywhere, so only the address can tell whether one wide access will do.
template <class T, int N> INLINE void load(T (&to)[N], const T* from, int count) {
  if (count == N && (u64)from % alignof(Wide<T, N>) == 0) {
    const Wide<T, N> wide = *(const Wide<T, N>*)from;
    LANES(N) to[l] = wide.at[l];
  } else {
    LANES(N) to[l] = l < count ? from[l] : (T)0;
  }
}

template <class T, int N> INLINE void store(T* to, const T (&from)[N], int count) {
  if (count == N && (u64)to % alignof(Wide<T, N>) == 0) {
    Wide<T, N> wide;
    LANES(N) wide.at[l] = from[l];
    *(Wide<T, N>*)to = wide;
  } else {
    LANES(N) if (l < count) to[l] = from[l];
  }
}

// The value that another thread of this warp holds.
template <class T> INLINE T from_thread(T x, u32 thread) {
  return (T)__shfl_sync(0xffffffffu, +x, thread % 32);
}

#ifdef __CUDACC__
INLINE f32 widen_float16(u16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}
INLINE u16 narrow_float16(f32 x) {
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
#endif
""".lstrip()
