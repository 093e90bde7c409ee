// A float64 matrix built from batches of products. A small one has too few cells to occupy a GPU,
// so `totals` is groups x rows x columns until the groups are added up.

__device__ inline double exact(double part) { return part; }
__device__ inline double exact(float part) { return part; }
__device__ inline long long exact(int part) { return part; }

// Add `products`, of batches x height x length cells, to the totals from (first, first) on. With
// `upper`, leave out what lies below the diagonal. A cell holds SLICES x SLICES products of bytes,
// and counts in its row's unit times its column's, unless those are null.
extern "C" __global__ void add_panel(const Real *__restrict__ products, Index batches, Index height,
                                     Index length, Index first, Index upper,
                                     const double *__restrict__ row_units,
                                     const double *__restrict__ column_units, Index rows,
                                     Index columns, Index groups, double *__restrict__ totals) {
  const Index cell = thread_number() % (height * length), group = thread_number() / (height * length);
  const Index row = first + cell / length, column = first + cell % length;
  if (group >= groups || (upper && column < row) || row >= rows || column >= columns) return;

  const auto *packets = (const Packet<Real, SLICES> *)products + cell / length * SLICES * length;
  decltype(exact(Real())) sums[2 * SLICES - 1] = {};
#pragma unroll(16 / SLICES / SLICES)
  for (Index batch = group; batch < batches; batch += groups)
#pragma unroll
    for (int i = 0; i < SLICES; i++) {
      const auto packet = packets[(batch * height * SLICES + i) * length + cell % length];
#pragma unroll
      for (int j = 0; j < SLICES; j++) sums[i + j] += exact(packet.values[j]);
    }
  double sum = 0;
#pragma unroll
  for (int power = 2 * SLICES - 2; power >= 0; power--) sum = 256 * sum + sums[power];
  if (row_units) sum *= row_units[row] * column_units[column];
  totals[(group * rows + row) * columns + column] += sum;
}

// Leave the sum of the groups' upper triangles, mirrored, in the first group.
extern "C" __global__ void symmetrise(Index order, Index groups, double *totals) {
  const Index row = thread_number() / order, column = thread_number() % order;
  if (column < row) return;

  double sum = 0;
#pragma unroll 16
  for (Index group = 0; group < groups; group++)
    sum += totals[(group * order + row) * order + column];
  totals[row * order + column] = totals[column * order + row] = sum;
}
