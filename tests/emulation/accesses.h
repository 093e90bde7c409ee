
// Counts a kernel's loads and stores. -fsanitize=thread makes the compiler call these at each one.
struct Watched { unsigned long long first, last, bytes[2]; };
static thread_local struct { Watched *arrays; int count; } watched;

#define HOOK extern "C" UNWATCHED __attribute__((visibility("hidden"))) void

extern "C" UNWATCHED void watch(Watched *arrays, int count) { watched = {arrays, count}; }

UNWATCHED static void note(void *address, unsigned long size, int stored) {
  const auto at = (unsigned long long)address;
  for (Watched *one = watched.arrays, *end = one + watched.count; one < end; one++)
    if (one->first <= at && at < one->last) {
      one->bytes[stored] += size;
      return;
    }
}

#define HOOKS(size)                                                   \
  HOOK __tsan_read##size(void *at) { note(at, size, 0); }             \
  HOOK __tsan_write##size(void *at) { note(at, size, 1); }            \
  HOOK __tsan_unaligned_read##size(void *at) { note(at, size, 0); }   \
  HOOK __tsan_unaligned_write##size(void *at) { note(at, size, 1); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK __tsan_read_range(void *at, long size) { note(at, size, 0); }
HOOK __tsan_write_range(void *at, long size) { note(at, size, 1); }
HOOK __tsan_init() {}
HOOK __tsan_func_entry(void *) {}
HOOK __tsan_func_exit(void *) {}
