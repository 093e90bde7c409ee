// Centre a chunk, sum it, and round it to float16 for the tensor cores, all in one read.

// Round up or down at random, with odds that make the error zero on average. Plain rounding would
// err the same way on every repeat of a value, and such errors add up instead of cancelling.
__device__ inline __half dithered(float value, unsigned random) {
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

// The first launch bets on the scales `tried` and finds each column's `peaks` (which start at
// zero). A second, given `scales` to note its own in, packs again only the columns that overflowed
// or came out too small. The host never has to look in between. `height` is a multiple of RUN.
extern "C" __global__ void __launch_bounds__(256, WIDTH == 1 ? 4 : 2)
    pack_half(BLOCK_PARAMETERS, Index first_row, const float *tried, float *scales, float *peaks,
              __half *__restrict__ block, double *__restrict__ moments) {
  TAKE_COLUMN_AND_STRIPE;
  float scale[WIDTH], peak[WIDTH] = {};
  bool packed = scales != nullptr;
#pragma unroll
  for (int c = 0; c < WIDTH; c++) {
    scale[c] = scales ? fitting_scale(peaks[column + c], tried[column + c]) : tried[column + c];
    if (scales && stripe == 0) scales[column + c] = scale[c];
    packed &= scale[c] == tried[column + c];
  }
  if (packed) return;

  Moments sums;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    Dither random[WIDTH];
#pragma unroll
    for (int c = 0; c < WIDTH; c++) random[c].start(first_row + first, column + c);
    Index at = first * pitch + column;
    Packet<unsigned short, WIDTH> row;
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int, int c, Real cell, Real root) {
      const Real scaled = cell * scale[c];
      peak[c] = fmaxf(peak[c], fabsf((float)cell));
      sums.add(c, scaled, root);
      row.values[c] = __half_as_ushort(dithered((float)scaled, random[c].next()));
      if (c < WIDTH - 1) return;
      *(Packet<unsigned short, WIDTH> *)(block + at) = row;
      at += pitch;
    });
    sums.end_run();
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++) {
    // Positive floats order as their bits do, and a maximum does not depend on the order of arrival.
    if (!scales) atomicMax((unsigned *)peaks + column + c, __float_as_uint(peak[c]));
    sums.store(moments, stripe, columns, column, c, 1. / scale[c]);
  }
}
