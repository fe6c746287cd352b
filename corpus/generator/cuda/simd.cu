// CUDA's intrinsics on bytes and halves, of which nvcc makes video instructions.
#include "plain.cuh"

#define ROWS(n)                                                                                 \
  __vadd##n(p, q), __vaddss##n(p, q), __vsubus##n(p, q), __vavgu##n(p, q), __vavgs##n(p, q),    \
      __vabsdiffs##n(p, q), __vminu##n(p, q), __vmaxs##n(p, q), __vsetlts##n(p, q),             \
      __vcmpgeu##n(p, q), __vsadu##n(p, q), __vsads##n(p, q)

KERNEL simd_intrinsics(const unsigned* a, const unsigned* b, unsigned* y) {
  unsigned p = a[threadIdx.x], q = b[threadIdx.x];
  unsigned rows[] = {ROWS(4), ROWS(2)};
  for (int row = 0; row < 24; ++row) y[row * blockDim.x + threadIdx.x] = rows[row];
}
