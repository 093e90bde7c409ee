// The float16 scatter of up to 128 columns, from one read and with no copy in device memory.
// A block of threads packs a few runs of rows into shared memory, and its warps multiply them.
constexpr int THREADS = 256, TILE = 16, WIDEST = THREADS / WARP * TILE;
constexpr int PARTNERS = WIDEST / TILE / 2 + 1;
// Four rows of one column. The padding keeps a warp's loads in different banks.
typedef Packet<unsigned short, 4> Quad;
constexpr int PADDING = 4;
constexpr float FIRST_SCALE = 256;

// Warp w multiplies tile w of the columns by tiles w, w + 1, ..., in a circle. Half way round, the
// warps have met every pair. A thread gets 8 cells `e` of the product with each partner `i`.
struct Share {
  const int tiles, warp, partners;
  __device__ Share(int tiles)
      : tiles(tiles),
        warp(threadIdx.x / WARP),
        partners(warp < tiles ? (tiles + 1 + (2 * warp < tiles)) / 2 : 0) {}
  __device__ int slots() const { return (tiles / 2 + 1) * 8 * THREADS; }  // of the whole block
  __device__ int partner(int i) const { return warp + i < tiles ? warp + i : warp + i - tiles; }
  __device__ int row(int e) const { return warp * TILE + threadIdx.x % WARP / 4 + e % 4 / 2 * 8; }
  __device__ int column(int i, int e) const {
    return partner(i) * TILE + e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2;
  }
};

// Add a run's products of the 16 columns at `left` with the 8 at `right`, whose quads lie `stride`
// apart.
__device__ __forceinline__ void multiply_run(const Quad *left, const Quad *right, int stride,
                                             float (&sums)[4]) {
  const int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
  const auto load = [&](const Quad *at) { return *(const uint2 *)(at + t * stride + g); };
  const uint2 upper = load(left), lower = load(left + 8), other = load(right);
  MULTIPLY_TILES("m16n8k16.row.col.f32.f16.f16.f32", sums, upper.x, lower.x, upper.y, lower.y,
                 other.x, other.y);
}

// Each of `groups` blocks takes batches of `depth` rows in turn, and adds them to its own slots
// in `totals`. `pitch` is a multiple of TILE. A batch that does not fit the block's scales is done
// again with new ones. `peaks` and `moments` are added to as well.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    fused_scatter(BLOCK_PARAMETERS, Index first_row, Index depth, Index groups,
                  unsigned *peaks, double *__restrict__ totals, double *__restrict__ moments) {
  alignas(16) __shared__ Quad quads[RUN / 4 * THREADS * WIDTH * (TILE + PADDING) / TILE];
  alignas(16) __shared__ float scales[WIDEST];
  __shared__ unsigned highest[WIDEST];
  const int thread = threadIdx.x, side = pitch, stride = side + PADDING;
  const int runs = THREADS / (side / WIDTH), run = thread / (side / WIDTH);
  const int column = thread % (side / WIDTH) * WIDTH;
  const Share share(side / TILE);
  if (thread < side) scales[thread] = FIRST_SCALE, highest[thread] = 0;

  const Index length = rows;
  for (Index start = blockIdx.x * depth; start < length;) {
    __syncthreads();
    rows = start + depth < length ? start + depth : length;
    float peak[WIDTH] = {}, products[PARTNERS][2][4] = {};
    Moments sums;
    for (Index top = start; top < rows; top += runs * RUN) {
      if (run < runs) {
        const Index first = top + run * RUN;
        Dither random[WIDTH];
        Packet<Quad, WIDTH> packed;
#pragma unroll
        for (int c = 0; c < WIDTH; c++) random[c].start(first_row + first, column + c);
        const auto scale = *(const Packet<float, WIDTH> *)(scales + column);
        visit_run(BLOCK_ARGUMENTS, first, column, [&](int k, int c, Real cell, Real root) {
          const Real scaled = cell * scale.values[c];
          peak[c] = fmaxf(peak[c], fabsf((float)cell));
          sums.add(c, scaled, root);
          packed.values[c].values[k % 4] = dithered((float)scaled, random[c].next());
          if (k % 4 == 3 && c == WIDTH - 1)
            *(Packet<Quad, WIDTH> *)(quads + (run * 4 + k / 4) * stride + column) = packed;
        });
        sums.end_run();
      }
      __syncthreads();
      for (const Quad *at = quads; at < quads + runs * 4 * stride; at += 4 * stride)
#pragma unroll
        for (int i = 0; i < PARTNERS; i++)
#pragma unroll
          for (int half = 0; half < 2; half++)
            if (i < share.partners)
              multiply_run(at + share.warp * TILE, at + share.partner(i) * TILE + 8 * half, stride,
                           products[i][half]);
      __syncthreads();
    }

#pragma unroll
    for (int c = 0; c < WIDTH; c++) atomicMax(highest + column + c, __float_as_uint(peak[c]));
    __syncthreads();
    const float tried = thread < side ? scales[thread] : 0;
    const float fitting = tried ? fitting_scale(__uint_as_float(highest[thread]), tried) : 0;
    if (fitting != tried) scales[thread] = fitting;
    if (__syncthreads_or(fitting != tried)) continue;

#pragma unroll
    for (int c = 0; c < WIDTH; c++)
      if (run < runs)
        sums.store<true>(moments, run * groups + blockIdx.x, columns, column, c,
                         inverse(scales[column + c]));
    double *own = totals + (Index)blockIdx.x * share.slots() + thread;
#pragma unroll
    for (int i = 0; i < PARTNERS; i++) {
      if (i >= share.partners) break;
      double before[8];  // loaded together, or each would wait for the store before it
#pragma unroll
      for (int e = 0; e < 8; e++) before[e] = own[(8 * i + e) * THREADS];
#pragma unroll
      for (int e = 0; e < 8; e++) {
        const double unit = inverse(scales[share.row(e)]) * inverse(scales[share.column(i, e)]);
        own[(8 * i + e) * THREADS] = before[e] + products[i][e / 4][e % 4] * unit;
      }
    }
    start += groups * depth;
  }
  if (thread < side) atomicMax(peaks + thread, highest[thread]);
}

// Add up the groups' `totals` into the symmetric `matrix`, with a thread for each slot.
extern "C" __global__ void gather_slots(const double *__restrict__ totals, Index groups,
                                        Index order, double *__restrict__ matrix) {
  const Share share((order + TILE - 1) / TILE);
  const int i = blockIdx.x / 8, e = blockIdx.x % 8, a = share.row(e), b = share.column(i, e);
  if (i >= share.partners || a >= order || b >= order || (i == 0 && a > b)) return;
  double sum = 0;
#pragma unroll 8
  for (Index at = thread_number(); at < groups * share.slots(); at += share.slots())
    sum += totals[at];
  matrix[a * order + b] = matrix[b * order + a] = sum;
}
