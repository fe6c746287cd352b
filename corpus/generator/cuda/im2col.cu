// The im2col forms that Gluon lacks.
#include "common.cuh"

#define IM2COL(form, map)                                                            \
  asm volatile(form ".im2col_no_offs.bulk_group [%0, {0, %1, %2, %3}], [%4];" ::"l"( \
                   &map),                                                            \
               "r"(w), "r"(h), "r"(n), "r"(shared(pixels))                           \
               : "memory")

// Each block stores and adds 16 pixels of 4 channels. The maps reach 3 by 3 pixels of an image.
KERNEL scatter_pixels(const int* x, MAP stored, MAP added) {
  __shared__ alignas(128) int pixels[64];
  pixels[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
  fence_proxy_shared();
  __syncthreads();
  if (threadIdx.x != 0) return;
  int first = blockIdx.x * (TWIN(im2col_stores_overlap) ? 15 : 16);
  int n = first / 9, h = 1 + first / 3 % 3, w = 1 + first % 3 * 2;
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.im2col [%0, {0, %1, %2, %3}], {%4, %4};"
               ::"l"(&added), "r"(w), "r"(h), "r"(n), "h"(u16(0)));
  IM2COL("cp.async.bulk.tensor.4d.global.shared::cta", stored);
  IM2COL("cp.reduce.async.bulk.tensor.4d.global.shared::cta.add", added);
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
