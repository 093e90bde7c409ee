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

// A thread owns one column, and one run of rows in every `lanes` runs. In row-major data its
// neighbours read the rest of each cache line; in column-major data the run itself does.
constexpr int RUN = 16;

// A slab of `rows` x `columns` with its centring, to be written as `height` x `pitch` with zeros
// around it. Strides count elements. `weights` may be null.
#define BLOCK_PARAMETERS                                                                   \
  const Stored *__restrict__ values, Index row_stride, Index column_stride, Index rows,    \
      Index columns, const Real *__restrict__ high, const Real *__restrict__ low,          \
      const Real *__restrict__ factor, const Real *__restrict__ weights, Index height,     \
      Index pitch, Index lanes
#define BLOCK_ARGUMENTS \
  values, row_stride, column_stride, rows, columns, high, low, factor, weights, height, pitch, lanes

// One run of centred cells, and the root weights that they were multiplied by.
__device__ __forceinline__ void read_run(BLOCK_PARAMETERS, Index first, Index column,
                                         Real (&cells)[RUN], Real (&roots)[RUN]) {
  const int count = column >= columns || first >= rows ? 0
                    : rows - first < RUN               ? (int)(rows - first)
                                                       : RUN;
  const Index origin = first * row_stride + column * column_stride;
  // All the loads come first, so that they are in flight together.
#pragma unroll
  for (int k = 0; k < RUN; k++) cells[k] = k < count ? widen(values[origin + k * row_stride]) : 0;
#pragma unroll
  for (int k = 0; k < RUN; k++) {
    const Index sample = TRANSPOSED ? column : first + k;
    roots[k] = weights && k < count ? weights[sample] : 1;
  }
  if (count == 0) return;
#pragma unroll
  for (int k = 0; k < RUN; k++) {
    const Index feature = TRANSPOSED ? first + (k < count ? k : 0) : column;
    const Real cell = ((cells[k] - high[feature]) - low[feature]) * factor[feature] * roots[k];
    cells[k] = k < count ? cell : 0;
  }
}
