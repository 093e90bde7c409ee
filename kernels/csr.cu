// Work on CSR matrices without duplicates. Row r holds the entries starts[r] to starts[r + 1].
#define CSR_PARAMETERS                                                    \
  const Stored *__restrict__ values, const Position *__restrict__ positions, \
      const Index *__restrict__ starts, Index rows

// Copy the entries into `dense`, which holds zeros. `team` threads share a row.
extern "C" __global__ void densify(CSR_PARAMETERS, Index columns, Index team,
                                   Stored *__restrict__ dense) {
  const Index row = thread_number() / team;
  if (row >= rows) return;
  for (Index entry = starts[row] + thread_number() % team; entry < starts[row + 1]; entry += team)
    dense[row * columns + positions[entry]] = values[entry];
}

// product = matrix @ vectors, both row-major with `count` columns. A thread owns one result.
// A NaN counts as the `fill` of its column, or with `by_row` of its row, unless that is null.
extern "C" __global__ void multiply(CSR_PARAMETERS, const double *__restrict__ fill, Index by_row,
                                    const double *__restrict__ vectors, Index count,
                                    double *__restrict__ product) {
  const Index row = thread_number() / count, vector = thread_number() % count;
  if (row >= rows) return;
  double sum = 0;
#pragma unroll 4
  for (Index entry = starts[row]; entry < starts[row + 1]; entry++) {
    double value = widen(values[entry]);
    if (fill && value != value) value = fill[by_row ? row : positions[entry]];
    sum += value * vectors[positions[entry] * count + vector];
  }
  product[row * count + vector] = sum;
}

// Add each feature's centred sum and squares to `moments` (2 x rows). The matrix is a transposed
// chunk, so a row is a feature. `gaps` and the root `weights` may be null. `live` samples have a
// weight above zero, and together they weigh `weight`.
extern "C" __global__ void feature_moments(CSR_PARAMETERS, const double *high, const double *low,
                                           const double *factor, const double *gaps,
                                           const double *weights, Index live, double weight,
                                           double *moments) {
  const Index row = thread_number();
  if (row >= rows) return;
  double sum = 0, squares = 0, stored_weight = 0;
  Index stored_live = 0;
  for (Index entry = starts[row]; entry < starts[row + 1]; entry++) {
    const double root = weights ? weights[positions[entry]] : 1;
    const double value = widen(values[entry]), centred = (value - high[row]) - low[row];
    const double cell = (gaps && value != value ? gaps[row] : centred * factor[row]) * root;
    sum += cell * root;
    squares += cell * cell;
    stored_weight += root * root;
    stored_live += root > 0;
  }
  // Counting settles whether any zeros are left out: the difference of weights is inexact.
  if (stored_live < live && stored_weight < weight) {
    const double zero = (-high[row] - low[row]) * factor[row];
    sum += zero * (weight - stored_weight);
    squares += zero * zero * (weight - stored_weight);
  }
  moments[row] += sum;
  moments[rows + row] += squares;
}
