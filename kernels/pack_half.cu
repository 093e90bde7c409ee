// Centre a chunk, sum it, and round it to float16 for the tensor cores, all in one read.

__device__ inline unsigned scramble(unsigned x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// Round up or down at random, with odds that make the error zero on average. Plain rounding would
// err the same way on every repeat of a value, and such errors add up instead of cancelling.
__device__ inline __half dither(float value, unsigned random) {
  const unsigned dropped = 0x1fffu;  // the 13 bits that float32 has beyond float16
  return __float2half_rn(__uint_as_float((__float_as_uint(value) + (random >> 19)) & ~dropped));
}

// A power of two that brings `peak` well inside float16's range: `tried`, if that does.
__device__ inline float fitting_scale(float peak, float tried) {
  const int exponent = (int)(__float_as_uint(peak) >> 23) - 127;
  const bool fits = peak * tried >= 1.f && peak * tried < 32768.f;
  if (fits || peak == 0.f || exponent == 128) return tried;
  const int power = 11 - exponent < 126 ? 11 - exponent : 126;
  return __uint_as_float((unsigned)(127 + power) << 23);
}

// Launched twice. The first launch bets on the scales `tried` and finds each column's `peaks`
// (which start at zero). The second, with `repair`, packs again only the columns that overflowed
// or came out too small, and notes the final `scales`. The host never has to look in between.
// `height` is a multiple of RUN, and `moments` is stripes x 2 x columns.
extern "C" __global__ void __launch_bounds__(256, 4)
    pack_half(BLOCK_PARAMETERS, Index first_row, Index repair, const float *tried, float *scales,
              float *peaks, __half *__restrict__ block, double *__restrict__ moments) {
  const Index column = thread_number() % pitch, stripe = thread_number() / pitch;
  if (stripe >= stripes) return;

  float scale = tried[column];
  if (repair) {
    scale = fitting_scale(peaks[column], scale);
    if (stripe == 0) scales[column] = scale;
    if (scale == tried[column]) return;
  }

  const unsigned column_seed = scramble((unsigned)column + 0x9e3779b9u);
  double sum = 0, squares = 0;
  float peak = 0;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    unsigned random = scramble(scramble((unsigned)(first_row + first)) ^ column_seed);
    Index at = first * pitch + column;
    Real run_sum = 0, run_squares = 0;
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int, Real cell, Real root) {
      const Real scaled = cell * scale;
      peak = fmaxf(peak, fabsf((float)cell));
      run_sum += scaled * root;
      run_squares += scaled * scaled;
      random = random * 1664525u + 1013904223u;
      block[at] = dither((float)scaled, random);
      at += pitch;
    });
    sum += run_sum;
    squares += run_squares;
  }
  if (column >= columns) return;
  // Positive floats order as their bits do, and a maximum does not depend on the order of arrival.
  if (!repair) atomicMax((unsigned *)peaks + column, __float_as_uint(peak));
  moments[2 * stripe * columns + column] = sum / scale;
  moments[(2 * stripe + 1) * columns + column] = squares / scale / scale;
}
