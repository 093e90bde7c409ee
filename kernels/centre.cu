// Centre, scale and weight a slab, and sum its columns and their squares.
// `block` is height x pitch, `moments` is lanes x 2 x columns, and either may be null.
extern "C" __global__ void centre(BLOCK_PARAMETERS, Output *__restrict__ block,
                                  double *__restrict__ moments) {
  const Index column = thread_number() % pitch, lane = thread_number() / pitch;
  if (lane >= lanes) return;

  double sum = 0, squares = 0;
  for (Index first = lane * RUN; first < height; first += lanes * RUN) {
    Real cells[RUN], roots[RUN], run_sum = 0, run_squares = 0;
    read_run(BLOCK_ARGUMENTS, first, column, cells, roots);
    if (block) {
#pragma unroll
      for (int k = 0; k < RUN; k++)
        if (first + k < height) block[(first + k) * pitch + column] = (Output)cells[k];
    }
    if (moments) {
#pragma unroll
      for (int k = 0; k < RUN; k++) {
        run_sum += cells[k] * roots[k];
        run_squares += cells[k] * cells[k];
      }
      sum += run_sum;
      squares += run_squares;
    }
  }
  if (moments && column < columns) {
    moments[2 * lane * columns + column] = sum;
    moments[(2 * lane + 1) * columns + column] = squares;
  }
}
