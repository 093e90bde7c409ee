// What every kernel shares. The loader puts this file before each .cu file, and defines
// the GPUPCA_ macros.
//
// No kernel adds floats atomically or has threads talk to each other, so every sum has a fixed
// order, and running the threads one after another on a CPU gives the same result.
#include <cuda_fp16.h>

struct BrainFloat {
  unsigned short bits;
};

typedef long long Index;
typedef GPUPCA_STORED Stored;                   // the user's values
typedef GPUPCA_REAL Real;                       // the arithmetic
typedef GPUPCA_OUTPUT Output;                   // a centred block
typedef GPUPCA_POSITION Position;               // a sparse matrix's column numbers
constexpr bool TRANSPOSED = GPUPCA_TRANSPOSED;  // whether the rows of a block are the features

template <typename Value>
__device__ inline Real widen(Value value) { return (Real)value; }
__device__ inline Real widen(__half value) { return __half2float(value); }
__device__ inline Real widen(BrainFloat value) {
  return __uint_as_float((unsigned)value.bits << 16);
}

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// A thread owns one column, and one run of rows in every `stripes` runs. In row-major data its
// neighbours read the rest of each cache line; in column-major data the run itself does.
constexpr int RUN = 16;

// A chunk of `rows` x `columns` with its centring, to be written as `height` x `pitch` with zeros
// around it. Strides count elements. `weights` may be null.
#define BLOCK_PARAMETERS                                                                   \
  const Stored *__restrict__ values, Index row_stride, Index column_stride, Index rows,    \
      Index columns, const Real *__restrict__ high, const Real *__restrict__ low,          \
      const Real *__restrict__ factor, const Real *__restrict__ weights, Index height,     \
      Index pitch, Index stripes
#define BLOCK_ARGUMENTS \
  values, row_stride, column_stride, rows, columns, high, low, factor, weights, height, pitch, stripes

// The run that starts at `at`, of which `count` cells lie in the chunk.
__device__ __forceinline__ void load_run(const Stored *__restrict__ values, Index at, Index stride,
                                         int count, Real (&cells)[RUN]) {
  struct alignas(16) Packet { Stored values[RUN]; };
  if (count == RUN && stride == 1 && (unsigned long long)(values + at) % 16 == 0) {
    // Neighbouring threads are far apart here, so each load is dear and should take 16 bytes.
    const Packet packet = *(const Packet *)(values + at);
#pragma unroll
    for (int k = 0; k < RUN; k++) cells[k] = widen(packet.values[k]);
  } else {
#pragma unroll
    for (int k = 0; k < RUN; k++, at += stride) cells[k] = k < count ? widen(values[at]) : 0;
  }
}

// Call visit(k, cell, root weight) for each cell of a column's run. Outside the chunk both are 0.
template <typename Visit>
__device__ __forceinline__ void visit_run(BLOCK_PARAMETERS, Index first, Index column, Visit visit) {
  const auto visit_cells = [&](int count, const Real *roots) {
    // All the loads come before any visit, so that they are in flight together.
    Real cells[RUN];
    load_run(values, first * row_stride + column * column_stride, row_stride, count, cells);
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const Index feature = TRANSPOSED ? first + k : column;
      if (k < count) cells[k] = ((cells[k] - high[feature]) - low[feature]) * factor[feature];
    }
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const Real root = k >= count ? 0 : roots ? roots[TRANSPOSED ? column : first + k] : 1;
      visit(k, cells[k] * root, root);
    }
  };
  const Index remaining = column < columns ? rows - first : 0;
  // Given constants, the compiler drops every test from the usual case, which halves its work.
  if (remaining >= RUN && !weights) visit_cells(RUN, nullptr);
  else visit_cells(remaining < RUN ? (int)remaining : RUN, weights);
}
