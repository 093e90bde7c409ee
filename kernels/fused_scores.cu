// Centred rows times some axes, from one read and with no copy in device memory. Each float32 is
// cut in two TF32 parts, and tensor cores multiply three of the four pairs, which keeps 21 bits.
// They truncate as they add, so they only add up a STEP of columns, and float32 adds the steps.
constexpr int STEP = 32;
// A warp has 32 rows and up to GROUP axes, in tiles of 8. Lane 4g + t reads rows g, g + 8, ... in
// the columns 4t to 4t + 3 of each 16, and keeps their scores on axes 2t and 2t + 1 of each tile.
constexpr int ROWS = 4, CELLS = STEP / 4, TILE = 8, GROUP = 64;

struct Parts {
  unsigned high, low;
  __device__ void cut(float value) {
    high = (__float_as_uint(value) + 0x1000u) & 0xffffe000u;
    low = __float_as_uint(value - __uint_as_float(high));
  }
};

__device__ __forceinline__ void multiply(float (&sums)[4], unsigned a0, unsigned a1, unsigned a2,
                                         unsigned a3, unsigned b0, unsigned b1) {
  MULTIPLY_TILES("m16n8k8.row.col.f32.tf32.tf32.f32", sums, a0, a1, a2, a3, b0, b1);
}

// `axes` is (pitch / 16) x padded x 16: each axis's weights on 16 columns lie together, and zeros
// pad both sides. `scores` is spans x rows x count, with the sums over each `span` of columns.
// `flag` is set if one is not finite.
extern "C" __global__ void __launch_bounds__(256, 1)
    fused_scores(BLOCK_PARAMETERS, const float *__restrict__ axes, Index count, Index padded,
                 Index span, float *__restrict__ scores, unsigned *flag) {
  const Index groups = (count + GROUP - 1) / GROUP, warps = (rows + WARP - 1) / WARP;
  const Index warp = thread_number() / WARP, part = warp / groups / warps, begin = part * span;
  if (begin >= columns) return;
  const int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4, first = warp % groups * GROUP;
  const int end = begin + span < columns ? begin + span : columns;
  const Index top = warp / groups % warps * WARP + g;

  // Reads beyond the chunk repeat its last row, and its last columns, where the axes are 0.
  const auto row_at = [&](int r) { return top + 8 * r < rows ? top + 8 * r : rows - 1; };
  const auto column_at = [&](int column) { return column < end ? column : end - WIDTH; };
  const auto centred = [&](Stored value, Index row, int column) -> float {
    const Index feature = TRANSPOSED ? row : column;
    const Real raw = widen(value);
    Real cell = ((raw - high[feature]) - low[feature]) * factor[feature];
    if (GAPS && raw != raw) cell = gaps[feature];
    return weights ? cell * weights[TRANSPOSED ? column : row] : cell;
  };

  float sums[GROUP / TILE][ROWS * 2] = {};
  const auto place = [&](int step, int j) { return column_at(step + j / 4 * 16 + 4 * t + j % 4); };
  Packet<Stored, WIDTH> raw[ROWS][CELLS / WIDTH];
  const auto load = [&](int step) {
#pragma unroll
    for (int r = 0; r < ROWS; r++)
#pragma unroll
      for (int j = 0; j < CELLS; j += WIDTH) {
        const Index at = row_at(r) * row_stride + place(step, j) * (WIDTH > 1 ? 1 : column_stride);
        raw[r][j / WIDTH] = *(const Packet<Stored, WIDTH> *)(values + at);
      }
  };
  load(begin);
  for (int step = begin; step < end; step += STEP) {
    Parts a[ROWS][CELLS];
#pragma unroll
    for (int r = 0; r < ROWS; r++)
#pragma unroll
      for (int j = 0; j < CELLS; j++) {
        const int c = j % WIDTH;
        a[r][j].cut(centred(raw[r][j / WIDTH].values[c], row_at(r), place(step, j - c) + c));
      }
    if (step + STEP < end) load(step + STEP);  // it travels during the products
    const auto *own = (const Packet<float, 4> *)axes + (step / 16 * padded + first + g) * 4 + t;
#pragma unroll
    for (int tile = 0; tile < GROUP / TILE; tile++) {
      if (first + tile * TILE >= count) break;
      const Packet<float, 4> packets[2] = {own[tile * TILE * 4], own[(tile * TILE + padded) * 4]};
      Parts b[CELLS];
#pragma unroll
      for (int j = 0; j < CELLS; j++) b[j].cut(packets[j / 4].values[j % 4]);
#pragma unroll
      for (int r = 0; r < ROWS; r += 2) {
        float small[4] = {}, large[4] = {};
#pragma unroll
        for (int j = 0; j < CELLS; j += 2) {
          const Parts &p = a[r][j], &q = a[r + 1][j], &u = a[r][j + 1], &v = a[r + 1][j + 1];
          multiply(small, p.low, q.low, u.low, v.low, b[j].high, b[j + 1].high);
          multiply(large, p.high, q.high, u.high, v.high, b[j].high, b[j + 1].high);
          multiply(small, p.high, q.high, u.high, v.high, b[j].low, b[j + 1].low);
        }
#pragma unroll
        for (int e = 0; e < 4; e++) sums[tile][2 * r + e] += large[e] + small[e];
      }
    }
  }

  float zero = 0;  // turns NaN at a score that is not finite
#pragma unroll
  for (int tile = 0; tile < GROUP / TILE; tile++)
#pragma unroll
    for (int e = 0; e < ROWS * 2; e++) {
      const Index row = top + e / 2 * 8, axis = first + tile * TILE + 2 * t + e % 2;
      if (row >= rows || axis >= count) continue;
      scores[(part * rows + row) * count + axis] = sums[tile][e];
      zero += sums[tile][e] * 0;
    }
  if (zero != 0) atomicMax(flag, 1u);
}
