// Centre a chunk, sum it, and round it to float16 for the tensor cores, all in one read.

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
      row.values[c] = dithered((float)scaled, random[c].next());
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
    sums.store(moments, stripe, columns, column, c, inverse(scale[c]));
  }
}
