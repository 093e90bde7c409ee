// Centre, scale and weight a chunk, and sum its columns and their squares.
// `block` is height x pitch, and it or `moments` may be null.
// Unbounded, the compiler takes so many registers that too few threads run to fill the memory bus.
extern "C" __global__ void __launch_bounds__(256, 2)
    centre(BLOCK_PARAMETERS, Output *__restrict__ block, double *__restrict__ moments) {
  TAKE_COLUMN_AND_STRIPE;
  Moments sums;
  for (Index first = stripe * RUN; first < height; first += stripes * RUN) {
    const int written = !block ? 0 : height - first < RUN ? (int)(height - first) : RUN;
    Index at = first * pitch + column;
    Packet<Output, WIDTH> row;
    visit_run(BLOCK_ARGUMENTS, first, column, [&](int k, int c, Real cell, Real root) {
      sums.add(c, cell, root);
      row.values[c] = (Output)cell;
      if (c < WIDTH - 1) return;
      if (k < written) *(Packet<Output, WIDTH> *)(block + at) = row;
      at += pitch;
    });
    sums.end_run();
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++) sums.store(moments, stripe, columns, column, c);
}
