// Cut a chunk into signed bytes, whose products tensor cores add up exactly. They want the rows of
// a column side by side, so `block` is pitch x SLICES x height, with the lowest byte first.
// `height` is a multiple of RUN.

// Values of 8 bits as they are, less `shift`. `moments` are those of the centred cells.
extern "C" __global__ void __launch_bounds__(256, 2)
    pack_whole(BLOCK_PARAMETERS, Index shift, signed char *__restrict__ block,
               double *__restrict__ moments) {
  TAKE_COLUMN_AND_STRIPE;
  Moments sums;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    Packet<unsigned, RUN / 4> runs[WIDTH] = {};
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int k, int c, Real cell, Real root) {
      sums.add(c, cell, root);
      if (root == 0) return;
      const int value = (int)(cell + high[TRANSPOSED ? first + k : column + c]) - (int)shift;
      runs[c].values[k / 4] |= (value & 255u) << (8 * (k % 4));
    });
    sums.end_run();
#pragma unroll
    for (int c = 0; c < WIDTH; c++)
      *(Packet<unsigned, RUN / 4> *)(block + (column + c) * height + first) = runs[c];
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++) sums.store(moments, stripe, columns, column, c);
}

// The upper 32 bits of each column's largest magnitude in float64. `peaks` start at zero.
extern "C" __global__ void __launch_bounds__(256, 2) find_peaks(BLOCK_PARAMETERS, unsigned *peaks) {
  TAKE_COLUMN_AND_STRIPE;
  unsigned peak[WIDTH] = {};
  for (Index first = stripe * RUN; first < height; first += stripes * RUN)
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int, int c, Real cell, Real) {
      const unsigned bits = __double2hiint(cell) & 0x7fffffffu;
      peak[c] = bits > peak[c] ? bits : peak[c];
    });
#pragma unroll
  for (int c = 0; c < WIDTH; c++) atomicMax(peaks + column + c, peak[c]);
}

__device__ inline double power_of_two(int power) { return __hiloint2double((1023 + power) << 20, 0); }

// Dither each cell to a whole number of its column's `units`, of which its peak has 2^29 to 2^30.
// The unit is 0 for a column of zeros, and not finite for one with a NaN or an infinity.
extern "C" __global__ void __launch_bounds__(256, 2)
    pack_split(BLOCK_PARAMETERS, Index first_row, const unsigned *peaks, double *units,
               signed char *__restrict__ block, double *__restrict__ moments) {
  TAKE_COLUMN_AND_STRIPE;
  const unsigned peak = peaks[column];
  const int exponent = (int)(peak >> 20) - 1023, power = (exponent > -900 ? exponent : -900) - 29;
  if (stripe == 0) units[column] = !peak ? 0 : power_of_two(exponent == 1024 ? 1024 : power);
  const double scale = power_of_two(16 - power);  // with 16 bits for the dither to carry from

  Moments sums;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    Dither random;
    random.start(first_row + first, column);
    Packet<unsigned, RUN / 4> slices[SLICES] = {};
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int k, int, Real cell, Real root) {
      sums.add(0, cell, root);
      const unsigned whole = (__double2ll_rn(cell * scale) + (random.next() >> 16)) >> 16;
      // Each of the lower bytes is taken as signed, and borrows from the next.
      const unsigned digits = (whole + 0x808080u) ^ 0x808080u;
#pragma unroll
      for (int s = 0; s < SLICES; s++)
        slices[s].values[k / 4] |= (digits >> (8 * s) & 255u) << (8 * (k % 4));
    });
    sums.end_run();
#pragma unroll
    for (int s = 0; s < SLICES; s++)
      *(Packet<unsigned, RUN / 4> *)(block + (column * SLICES + s) * height + first) = slices[s];
  }
  sums.store(moments, stripe, columns, column, 0);
}
