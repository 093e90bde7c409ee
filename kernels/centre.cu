// Centre, scale and weight a chunk, and sum its columns and their squares.
// `block` is height x pitch, `moments` is stripes x 2 x columns, and either may be null.
// Unbounded, the compiler takes so many registers that too few threads run to fill the memory bus.
extern "C" __global__ void __launch_bounds__(256, 2)
    centre(BLOCK_PARAMETERS, Output *__restrict__ block, double *__restrict__ moments) {
  const Index column = thread_number() % pitch, stripe = thread_number() / pitch;
  if (stripe >= stripes) return;

  double sum = 0, squares = 0;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    const int written = !block ? 0 : height - first < RUN ? (int)(height - first) : RUN;
    Index at = first * pitch + column;
    Real run_sum = 0, run_squares = 0;
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int k, Real cell, Real root) {
      if (k < written) block[at] = (Output)cell;
      at += pitch;
      run_sum += cell * root;
      run_squares += cell * cell;
    });
    sum += run_sum;
    squares += run_squares;
  }
  if (moments && column < columns) {
    moments[2 * stripe * columns + column] = sum;
    moments[(2 * stripe + 1) * columns + column] = squares;
  }
}
