// One step of a radix selection: the weight of each byte at bit `shift`, by column, among the
// cells whose higher bits match a prefix. `Position` is the signed integer as wide as a cell.
// `counts` is copies x prefixes x columns x 256. Integer sums are the same in any order.
extern "C" __global__ void __launch_bounds__(256)
    count_digits(const Position *__restrict__ bits, Index rows, Index columns, Index stripes,
                 const Position *__restrict__ prefixes, Index prefix_count, Index shift,
                 const double *__restrict__ weights, Index copies, unsigned long long *counts) {
  const Index column = thread_number() % columns, stripe = thread_number() / columns;
  if (stripe >= stripes) return;
  constexpr int SIGN = 8 * sizeof(Position) - 1;
  constexpr Position MAGNITUDE = (Position)(~0ULL >> (64 - SIGN));
  const bool is_first = shift + 7 == SIGN;

  counts += stripe % copies * prefix_count * columns * 256;
  for (Index row = stripe; row < rows; row += stripes) {
    const Position cell = bits[row * columns + column];
    const Position key = (cell ^ (cell >> SIGN & MAGNITUDE)) >> shift;
    const Index digit = is_first ? key + 128 : key & 255;
    for (Index at = column; at < prefix_count * columns; at += columns)
      if (is_first || key >> 8 == prefixes[at])
        atomicAdd(counts + at * 256 + digit, weights ? (unsigned long long)weights[row] : 1ULL);
  }
}
