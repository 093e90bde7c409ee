// scores = products - shift, both row-major and rows x count. Sets `doubt` if a score is not
// finite, or if a row's squared scores, weighted by `to_distance`, add up to less than `least`.
extern "C" __global__ void finish_scores(const Real *__restrict__ products, Index rows, Index count,
                                         Index stripes, const Real *__restrict__ shift,
                                         const double *__restrict__ to_distance, double least,
                                         Real *__restrict__ scores, unsigned *doubt) {
  const Index column = thread_number() % count, stripe = thread_number() / count;
  if (stripe >= stripes) return;

  Real zero = 0;  // turns NaN at a score that is not finite
#pragma unroll 8
  for (Index cell = thread_number(); cell < rows * count; cell += stripes * count) {
    const Real score = products[cell] - shift[column];
    scores[cell] = score;
    zero += score * 0;
  }
  bool holds = zero == 0;

  for (Index row = thread_number(); row < rows; row += stripes * count) {
    double distance = 0;
    // The first few scores settle most rows, so this reads little.
    for (Index axis = 0; axis < count && distance < least; axis++) {
      const double score = products[row * count + axis] - shift[axis];
      distance += score * score * to_distance[axis];
    }
    holds &= distance >= least;
  }
  if (!holds) atomicMax(doubt, 1u);
}
