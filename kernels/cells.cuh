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
  __device__ void store(double *moments, Index stripe, Index columns, Index column, int c,
                        double unit = 1) const {
    if (!moments || column >= columns) return;
    moments[2 * stripe * columns + column + c] = total[0][c] * unit;
    moments[(2 * stripe + 1) * columns + column + c] = total[1][c] * unit * unit;
  }
};
