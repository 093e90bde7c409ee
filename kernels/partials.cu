// Around a product that cuBLAS makes in parts.

template <typename Value>
__device__ inline void put(Value &at, double value) { at = (Value)value; }
__device__ inline void put(__half &at, double value) { at = __float2half_rn((float)value); }

// out = (the sum of the `partials` - row_shift x column_shift) * row_factor, for row-major
// matrices of rows x columns. With a null `column_shift` nothing comes off; another null is all 1.
extern "C" __global__ void add_partials(const Real *__restrict__ partials, Index count, Index rows,
                                        Index columns, const double *__restrict__ row_shift,
                                        const double *__restrict__ column_shift,
                                        const double *__restrict__ row_factor,
                                        Output *__restrict__ out) {
  const Index cell = thread_number(), row = cell / columns;
  if (row >= rows) return;
  double sum = 0;
#pragma unroll 8
  for (Index part = 0; part < count; part++) sum += partials[part * rows * columns + cell];
  if (column_shift) sum -= (row_shift ? row_shift[row] : 1) * column_shift[cell % columns];
  put(out[cell], row_factor ? sum * row_factor[row] : sum);
}

// Write `scale` times the row-major `vectors` (order x count) as two float16 matrices that add up
// to it. Each is transposed and padded with zeros to width x pitch.
extern "C" __global__ void cut_in_halves(const double *__restrict__ vectors, Index order,
                                         Index count, double scale, Index width, Index pitch,
                                         __half *__restrict__ parts) {
  const Index cell = thread_number(), vector = cell / pitch, at = cell % pitch;
  if (vector >= width) return;
  const float value = vector < count && at < order ? scale * vectors[at * count + vector] : 0;
  parts[cell] = __float2half_rn(value);
  parts[width * pitch + cell] = __float2half_rn(value - __half2float(parts[cell]));
}

// Fill `out` with numbers between -1 and 1 that depend only on their place and the `seed`.
extern "C" __global__ void fill_uniform(Index size, Index seed, double *__restrict__ out) {
  const Index cell = thread_number();
  if (cell >= size) return;
  Dither random;
  random.start(cell, seed + (cell >> 32));
  out[cell] = (random.next() + 0.5) / 2147483648. - 1;
}

// Set `doubt` if one of the row-major `scores` is not finite, or if a row's squared scores,
// weighted by `to_distance`, add up to less than `least`.
extern "C" __global__ void check_scores(const Real *__restrict__ scores, Index rows, Index count,
                                        Index threads, const double *__restrict__ to_distance,
                                        double least, unsigned *doubt) {
  if (thread_number() >= threads) return;
  Real zero = 0;  // turns NaN at a score that is not finite
#pragma unroll 8
  for (Index cell = thread_number(); cell < rows * count; cell += threads) zero += scores[cell] * 0;
  bool holds = zero == 0;

  for (Index row = thread_number(); row < rows; row += threads) {
    double distance = 0;
    // The first few scores settle most rows, so this reads little.
    for (Index axis = 0; axis < count && distance < least; axis++) {
      const double score = scores[row * count + axis];
      distance += score * score * to_distance[axis];
    }
    holds &= distance >= least;
  }
  if (!holds) atomicMax(doubt, 1u);
}
