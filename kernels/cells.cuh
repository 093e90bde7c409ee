// What every kernel shares. The loader puts this file before each .cu file, and defines
// the GPUPCA_ macros.
//
// No kernel adds floats atomically, so every sum has a fixed order. Threads meet only at barriers
// and in MULTIPLY_TILES, so running them in turn on a CPU gives the same result.
#include <cuda_fp16.h>

struct BrainFloat {
  unsigned short bits;
};

typedef long long Index;
typedef GPUPCA_STORED Stored;                   // the user's values
typedef GPUPCA_REAL Real;                       // the arithmetic
typedef GPUPCA_OUTPUT Output;                   // what is written
typedef GPUPCA_POSITION Position;               // a sparse matrix's column numbers
constexpr bool TRANSPOSED = GPUPCA_TRANSPOSED;  // whether the rows of a block are the features
constexpr bool GAPS = GPUPCA_GAPS;              // whether a missing cell has a value to take
constexpr int WIDTH = GPUPCA_WIDTH;             // the columns that a thread owns
constexpr int SLICES = GPUPCA_SLICES;           // the bytes that a cell is cut into

template <typename Value>
__device__ inline Real widen(Value value) {
#ifdef GPUPCA_MISSING_CODE
  if (value == GPUPCA_MISSING_CODE) return __uint_as_float(0x7fc00000u);
#endif
  return (Real)value;
}
__device__ inline Real widen(__half value) { return __half2float(value); }
__device__ inline Real widen(BrainFloat value) {
  return __uint_as_float((unsigned)value.bits << 16);
}

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// A warp's product on tensor cores, of 16 rows (`a`) by 8 columns (`b`), added to `sums`. Lane
// 4g + t gives word t of rows g and g + 8, then word t + 4 of each, then those words of column g.
// It gets cells (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
constexpr int WARP = 32;
#ifndef MULTIPLY_TILES
#define MULTIPLY_TILES(kind, sums, a0, a1, a2, a3, b0, b1)                                   \
  asm("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                           \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#endif

// Neighbouring values that are loaded or stored together, up to 16 bytes at a time.
template <typename Value, int COUNT>
struct alignas(COUNT * sizeof(Value) < 16 ? COUNT * sizeof(Value) : 16) Packet {
  Value values[COUNT];
};

// Random numbers that depend only on the cell's place in the matrix, in their upper bits.
struct Dither {
  unsigned state;
  __device__ static unsigned scramble(unsigned x) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return x ^ (x >> 16);
  }
  __device__ void start(Index row, Index column) {
    state = scramble(scramble((unsigned)row) ^ scramble((unsigned)column + 0x9e3779b9u));
  }
  __device__ unsigned next() { return state = state * 1664525u + 1013904223u; }
};

// Round to float16, up or down with odds that make the error zero on average. Plain rounding would
// err the same way on every repeat of a value, and such errors add up instead of cancelling.
__device__ inline unsigned short dithered(float value, unsigned random) {
  const unsigned dropped = 0x1fffu;  // the 13 bits that float32 has beyond float16
  const unsigned bits = (__float_as_uint(value) + (random >> 19)) & ~dropped;
  return __half_as_ushort(__float2half_rn(__uint_as_float(bits)));
}

// A power of two that brings `peak` well inside float16's range: `tried`, if that does.
__device__ inline float fitting_scale(float peak, float tried) {
  const int exponent = (int)(__float_as_uint(peak) >> 23) - 127;
  const bool fits = peak * tried >= 1.f && peak * tried < 32768.f;
  if (fits || peak == 0.f || exponent == 128) return tried;
  const int power = 11 - exponent < 126 ? 11 - exponent : 126;
  return __uint_as_float((unsigned)(127 + power) << 23);
}

// Of a power of two, without a division.
__device__ inline double inverse(float scale) {
  return __hiloint2double((1023 + 127 - (__float_as_uint(scale) >> 23)) << 20, 0);
}

// A thread owns WIDTH columns, and one run of rows in every `stripes` runs. In row-major data its
// neighbours read the rest of each cache line; in column-major data the run itself does.
constexpr int RUN = 16;

// A chunk of `rows` x `columns` with its centring, to be written as `height` x `pitch` with zeros
// around it. Strides count elements, and `weights` may be null. Where WIDTH is above 1, the chunk
// is row-major and every row is made of whole, aligned packets.
#define BLOCK_PARAMETERS                                                                \
  const Stored *__restrict__ values, Index row_stride, Index column_stride, Index rows, \
      Index columns, const Real *__restrict__ high, const Real *__restrict__ low,       \
      const Real *__restrict__ factor, const Real *__restrict__ gaps,                   \
      const Real *__restrict__ weights, Index height, Index pitch, Index stripes
#define BLOCK_ARGUMENTS                                                                       \
  values, row_stride, column_stride, rows, columns, high, low, factor, gaps, weights, height, \
      pitch, stripes
#define TAKE_COLUMN_AND_STRIPE                                    \
  const Index column = thread_number() % (pitch / WIDTH) * WIDTH; \
  const Index stripe = thread_number() / (pitch / WIDTH);         \
  if (stripe >= stripes) return

// As many rows are loaded at once as leave the registers room for the rest.
constexpr int LOADED = WIDTH == 1 ? RUN : 16 / sizeof(Real);

// The rows that start at `at`, of which `count` lie in the chunk.
__device__ __forceinline__ void load_rows(const Stored *__restrict__ values, Index at, Index stride,
                                          int count, Real (&cells)[LOADED][WIDTH]) {
  if (WIDTH == 1 && count == RUN && stride == 1 && (unsigned long long)(values + at) % 16 == 0) {
    // Neighbouring threads are far apart here, so each load is dear and should take 16 bytes.
    const auto packet = *(const Packet<Stored, LOADED> *)(values + at);
#pragma unroll
    for (int k = 0; k < LOADED; k++) cells[k][0] = widen(packet.values[k]);
    return;
  }
#pragma unroll
  for (int k = 0; k < LOADED; k++, at += stride) {
    Packet<Stored, WIDTH> packet = {};
    if (k < count) packet = *(const Packet<Stored, WIDTH> *)(values + at);
#pragma unroll
    for (int c = 0; c < WIDTH; c++) cells[k][c] = widen(packet.values[c]);
  }
}

// Call visit(k, c, cell, root weight) for each row k and column c of a run, row by row. Outside
// the chunk the cell and its weight are 0.
template <typename Visit>
__device__ __forceinline__ void visit_run(BLOCK_PARAMETERS, Index first, Index column, Visit visit) {
  const auto visit_cells = [&](int count, const Real *roots) {
#pragma unroll
    for (int top = 0; top < RUN; top += LOADED) {
      // All the loads come before any visit, so that they are in flight together.
      Real cells[LOADED][WIDTH];
      const Index at = (first + top) * row_stride + column * column_stride;
      load_rows(values, at, row_stride, count - top, cells);
#pragma unroll
      for (int k = top; k < top + LOADED; k++)
#pragma unroll
        for (int c = 0; c < WIDTH; c++) {
          const Index feature = TRANSPOSED ? first + k : column + c;
          Real &cell = cells[k - top][c];
          if (k >= count) cell = 0;
          else if (GAPS && cell != cell) cell = gaps[feature];
          else cell = ((cell - high[feature]) - low[feature]) * factor[feature];
        }
#pragma unroll
      for (int k = top; k < top + LOADED; k++)
#pragma unroll
        for (int c = 0; c < WIDTH; c++) {
          const Real root = k >= count ? 0 : roots ? roots[TRANSPOSED ? column + c : first + k] : 1;
          visit(k, c, cells[k - top][c] * root, root);
        }
    }
  };
  const Index remaining = column < columns ? rows - first : 0;
  // Given constants, the compiler drops every test from the usual case, which halves its work.
  if (remaining >= RUN && !weights) visit_cells(RUN, nullptr);
  else visit_cells(remaining < RUN ? (int)remaining : RUN, weights);
}

// The sums and squares of a thread's columns. Only those of one run are added up in `Real`.
struct Moments {
  Real run[2][WIDTH] = {};
  double total[2][WIDTH] = {};
  __device__ void add(int c, Real cell, Real root) {
    run[0][c] += cell * root;
    run[1][c] += cell * cell;
  }
  __device__ void end_run() {
#pragma unroll
    for (int i = 0; i < 2 * WIDTH; i++) {
      total[i / WIDTH][i % WIDTH] += run[i / WIDTH][i % WIDTH];
      run[i / WIDTH][i % WIDTH] = 0;
    }
  }
  // `moments` is stripes x 2 x columns, or null. The cells were given in this `unit`.
  template <bool ADDING = false>
  __device__ void store(double *moments, Index stripe, Index columns, Index column, int c,
                        double unit = 1) const {
    if (!moments || column >= columns) return;
    double *sum = moments + 2 * stripe * columns + column + c, *square = sum + columns;
    const double before[2] = {ADDING ? *sum : 0, ADDING ? *square : 0};
    *sum = before[0] + total[0][c] * unit;
    *square = before[1] + total[1][c] * unit * unit;
  }
};
