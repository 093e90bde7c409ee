// The threads of a block. Where they must meet, at a barrier or in a warp's matrix product, each
// has a stack of its own, and they take turns to run until they do.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#define UNWATCHED __attribute__((no_sanitize("thread")))

constexpr unsigned MOST_THREADS = 256, LANES = 32, STACK_BYTES = 1 << 16;
enum Place { UNSTARTED, AT_BARRIER, AT_PRODUCT, FINISHED };

struct Block {
  struct Thread {
    jmp_buf resume;
    Place place;
    const unsigned *operands;
    float *sums;
    alignas(16) char stack[STACK_BYTES];
  } threads[MOST_THREADS];
  jmp_buf scheduler;
  bool votes, verdict, halves;
  void (*body)(void *), *closure;
};
static thread_local Block *running;

UNWATCHED static void wait_at(Place place) {
  Block::Thread &thread = running->threads[threadIdx.x];
  thread.place = place;
  if (!_setjmp(thread.resume)) _longjmp(running->scheduler, 1);
}

UNWATCHED static void take_turn(unsigned number) {
  Block::Thread &thread = running->threads[threadIdx.x = number];
  if (thread.place == FINISHED || _setjmp(running->scheduler)) return;
  if (thread.place != UNSTARTED) _longjmp(thread.resume, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = thread.stack, start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, [] { running->body(running->closure), wait_at(FINISHED); }, 0);
  setcontext(&start);
}

inline bool __syncthreads_or(bool vote) {
  running->votes |= vote;
  wait_at(AT_BARRIER);
  return running->verdict;
}
inline void __syncthreads() { __syncthreads_or(false); }

UNWATCHED static void join_product(bool halves, float *sums, const unsigned (&operands)[6]) {
  running->halves = halves;
  running->threads[threadIdx.x].operands = operands, running->threads[threadIdx.x].sums = sums;
  wait_at(AT_PRODUCT);
}
// The first digit of the shape's last number tells float16's k16 from TF32's k8.
#define MULTIPLY_TILES(kind, sums, ...) join_product(kind[6] == '1', sums, {__VA_ARGS__})

// `mma.sync` of 16 rows by 8 columns. Like tensor cores, it reads only the upper 19 bits of a
// TF32, and cuts the sum short instead of rounding it.
UNWATCHED static void multiply_tiles(Block::Thread *lanes) {
  double left[16][16], right[16][8];
  const int packed = running->halves ? 2 : 1;
  for (unsigned lane = 0; lane < LANES; lane++)
    for (int word = 0; word < 6; word++)
      for (int part = 0; part < packed; part++) {
        union { unsigned bits; float single; _Float16 halves[2]; } value{lanes[lane].operands[word]};
        if (packed == 1) value.bits &= 0xffffe000u;
        const int k = (lane % 4 + 4 * (word < 4 ? word / 2 : word % 2)) * packed + part;
        double &cell = word < 4 ? left[lane / 4 + word % 2 * 8][k] : right[k][lane / 4];
        cell = packed == 1 ? value.single : (float)value.halves[part];
      }
  for (int row = 0; row < 16; row++) {
    double totals[8] = {};
    for (int k = 0; k < 8 * packed; k++)
      for (int column = 0; column < 8; column++) totals[column] += left[row][k] * right[k][column];
    for (int column = 0; column < 8; column++) {
      float &sum = lanes[row % 8 * 4 + column / 2].sums[row / 8 * 2 + column % 2];
      union { double value; unsigned long long bits; } total{sum + totals[column]};
      total.bits &= -1ull << 29;
      sum = total.value;
    }
  }
}

// Run a warp up to a barrier or the end, which all its lanes must reach together.
UNWATCHED static Place run_warp(unsigned first, bool backwards) {
  for (Block::Thread *lanes = running->threads + first;; multiply_tiles(lanes)) {
    for (unsigned lane = 0; lane < LANES; lane++) take_turn(first + (backwards ? 31 - lane : lane));
    for (unsigned lane = 0; lane < LANES; lane++)
      if (lanes[lane].place != lanes->place) __builtin_trap();
    if (lanes->place != AT_PRODUCT) return lanes->place;
  }
}

template <typename Body>
void run_blocks(unsigned blocks, bool backwards, Body body) {
  const auto nth = [&](unsigned at, unsigned count) { return backwards ? count - 1 - at : at; };
  if (THREADS_MEET) {
    running = new Block, running->votes = false;
    running->closure = &body, running->body = [](void *at) { (*(Body *)at)(); };
  }
  for (unsigned block = 0, warps = blockDim.x / LANES; block < blocks; block++) {
    blockIdx.x = nth(block, blocks);
    for (unsigned thread = 0; thread < blockDim.x; thread++)
      if (THREADS_MEET) running->threads[thread].place = UNSTARTED;
      else threadIdx.x = nth(thread, blockDim.x), body();
    for (unsigned waiting = THREADS_MEET; waiting;) {
      running->verdict = running->votes, running->votes = false, waiting = 0;
      for (unsigned warp = 0; warp < warps; warp++)
        waiting += run_warp(nth(warp, warps) * LANES, backwards) == AT_BARRIER;
      if (waiting % warps) __builtin_trap();  // they would wait for ever
    }
  }
  delete running;
}
