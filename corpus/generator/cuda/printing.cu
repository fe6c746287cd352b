// `printf` and `assert`, whose arguments nvcc lays out.
#include <cassert>
#include <cstdio>

#include "common.cuh"

KERNEL printing(const int* x, int* y) {
  int at = blockIdx.x * blockDim.x + threadIdx.x, value = x[at];
  y[at] = printf("%2d: %c %+6hd %-8.2f|%lld %#x %e %g %s %%\n", at, 'a' + at, (short)value,
                 value / 8.0f, value * (1ll << 33), value, value * 1e100, value / 1024.0,
                 at % 2 ? "odd" : "even");
  assert(at < (TWIN(assertion_fails) ? 5 : 6));  // blamed: assertion_fails
}
