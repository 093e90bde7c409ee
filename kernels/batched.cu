// Small matrices of a batch, where a library's launches and temporaries would be most of the work.

// A thread for each cell of each member's scatter. `mean` comes holding a row of the member, or
// zeros if not `centred`, and `offset` gets the rest of the mean. `weights` may be null.
extern "C" __global__ void __launch_bounds__(256)
    member_moments(const Stored *__restrict__ values, Index member_stride, Index row_stride,
                   Index column_stride, Index members, Index rows, Index columns,
                   const double *__restrict__ weights, Index centred,
                   const double *__restrict__ mean, double *__restrict__ offset,
                   double *__restrict__ scatter) {
  const Index at = thread_number(), member = at / (columns * columns);
  if (member >= members) return;
  // Both halves of the matrix do the same sums, and so agree to the bit.
  const Index a = at / columns % columns, b = at % columns, j = a < b ? a : b, k = a < b ? b : a;
  const double first_origin = mean[member * columns + j], second_origin = mean[member * columns + k];
  values += member * member_stride;

  const auto each_row = [&](auto visit) {
    for (Index row = 0; row < rows; row++) {
      const double weight = weights ? weights[member * rows + row] : 1;
      const Stored *cells = values + row * row_stride;
      if (weight > 0)
        visit(widen(cells[j * column_stride]) - first_origin,
              widen(cells[k * column_stride]) - second_origin, weight);
    }
  };
  double first = 0, second = 0, total = 0, products = 0;
  if (centred) {
    each_row([&](double x, double y, double w) { first += w * x, second += w * y, total += w; });
    first /= total, second /= total;
  }
  each_row([&](double x, double y, double w) { products += w * (x - first) * (y - second); });
  scatter[at] = products;
  if (j == k) offset[member * columns + j] = first;
}

// A thread for each matrix: cyclic Jacobi, which finds the small eigenvalues of a graded matrix to
// their own precision (Demmel and Veselic, 1992). The members are the last axis of all arrays, so
// that neighbouring threads read neighbouring cells. `axes` comes as the identity, and has rows.
extern "C" __global__ void __launch_bounds__(256)
    jacobi(double *__restrict__ matrices, double *__restrict__ axes, Index members, Index order) {
  const Index member = thread_number();
  if (member >= members) return;
  const auto cell = [&](Index i, Index j) -> double & {
    return matrices[(i < j ? i * order + j : j * order + i) * members + member];
  };
  const auto axis = [&](Index i, Index j) -> double & {
    return axes[(i * order + j) * members + member];
  };
  double trace = 0;
  for (Index i = 0; i < order; i++) trace += cell(i, i);

  bool rotated = true;
  for (int sweep = 0; rotated && sweep < 40; sweep++) {
    rotated = false;
    for (Index p = 0; p < order; p++)
      for (Index q = p + 1; q < order; q++) {
        const double link = cell(p, q), first = cell(p, p), second = cell(q, q);
        if (fabs(link) <= 1e-15 * sqrt(fabs(first)) * sqrt(fabs(second)) + 1e-34 * trace) continue;
        rotated = true;
        const double ratio = (second - first) / (2 * link);
        const double tangent = (ratio < 0 ? -1 : 1) / (fabs(ratio) + sqrt(ratio * ratio + 1));
        const double cosine = 1 / sqrt(tangent * tangent + 1), sine = tangent * cosine;
        const auto rotate = [&](double &x, double &y) {
          const double before = x;
          x = cosine * before - sine * y;
          y = sine * before + cosine * y;
        };
        cell(p, p) = first - tangent * link;
        cell(q, q) = second + tangent * link;
        cell(p, q) = 0;
        for (Index r = 0; r < order; r++) {
          if (r != p && r != q) rotate(cell(r, p), cell(r, q));
          rotate(axis(p, r), axis(q, r));
        }
      }
  }
}
