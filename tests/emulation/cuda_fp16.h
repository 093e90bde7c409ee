// Stands in for CUDA's header of this name, and for what NVRTC defines without any header.
#pragma once
#include <type_traits>

#define __global__
#define __device__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define fmaxf(a, b) ((b) > (a) ? (b) : (a))  // like CUDA's, it passes over a NaN in `b`
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define sqrt __builtin_sqrt

struct Dimension { unsigned x; };
static thread_local Dimension threadIdx, blockIdx, blockDim;
struct uint2 { unsigned x, y; };

#include "threads.h"

struct __half { _Float16 value; };
inline float __half2float(__half x) { return (float)x.value; }
inline __half __float2half_rn(float x) { return {(_Float16)x}; }

template <typename To, typename From>
inline To from_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned x) { return from_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return from_bits<unsigned>(x); }
inline unsigned short __half_as_ushort(__half x) { return from_bits<unsigned short>(x); }
inline int __double2hiint(double x) { return from_bits<unsigned long long>(x) >> 32; }
inline double __hiloint2double(unsigned high, unsigned low) {
  return from_bits<double>((unsigned long long)high << 32 | low);
}
inline long long __double2ll_rn(double x) { return __builtin_llrint(x); }
inline void atomicAdd(unsigned long long *at, unsigned long long x) { *at += x; }
inline void atomicMax(unsigned *at, unsigned x) { if (x > *at) *at = x; }

// Three letters for each parameter: pointer or value, float or not, and the size of the element.
template <typename... Parameters>
const char *describe(void (*)(Parameters...)) {
  static char text[3 * sizeof...(Parameters) + 1];
  char *at = text;
  ((*at++ = std::is_pointer_v<Parameters> ? 'p' : 'v',
    *at++ = std::is_floating_point_v<std::remove_pointer_t<Parameters>> ? 'f' : 'i',
    *at++ = '0' + sizeof(std::remove_pointer_t<Parameters>)), ...);
  return text;
}

template <typename... Parameters>
struct Grid {
  void (*kernel)(Parameters...);
  unsigned blocks;
  bool backwards;
  // A constructor, because only braces evaluate their arguments from left to right.
  struct Run {
    Run(Grid grid, Parameters... arguments) {
      run_blocks(grid.blocks, grid.backwards, [&] { grid.kernel(arguments...); });
    }
  };
};

template <typename... Parameters>
void launch(void (*kernel)(Parameters...), unsigned blocks, bool backwards,
            const unsigned long long *slots) {
  typename Grid<Parameters...>::Run{{kernel, blocks, backwards}, from_bits<Parameters>(*slots++)...};
}

#define EXPORT_LAUNCHER(name)                                                     \
  extern "C" const char *describe_##name() { return describe(name); }             \
  extern "C" void launch_##name(unsigned blocks, unsigned threads, int backwards, \
                                unsigned long long *slots) {                      \
    blockDim.x = threads;                                                         \
    launch(name, blocks, backwards, slots);                                       \
  }
