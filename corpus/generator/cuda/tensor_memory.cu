// Warps four apart share lanes of tensor memory: one warpgroup stores, and the other loads.
#include "common.cuh"

INLINE void sync_tensor_memory() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  __syncthreads();
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

KERNEL hand_over(const int* x, int* y) {
  __shared__ u32 base;
  int warp = threadIdx.x / 32, i = threadIdx.x % 128;
  if (warp == 0) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;\n"
                 "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::"r"(shared(&base))
                 : "memory");
  }
  sync_tensor_memory();
  u32 at = base + (warp % 4 * 32 << 16) + 30 + TWIN(tensor_memory_past_allocation);
  if (warp < 4) {
    asm volatile("tcgen05.st.sync.aligned.32x32b.x2.b32 [%0], {%1, %2};\n"
                 "tcgen05.wait::st.sync.aligned;" ::"r"(at),
                 "r"(x[i]), "r"(i)
                 : "memory");
  }
  if (!TWIN(tensor_memory_without_barrier)) sync_tensor_memory();
  if (warp >= 4) {
    int first, second;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x2.b32 {%0, %1}, [%2];\n"
                 "tcgen05.wait::ld.sync.aligned;"
                 : "=r"(first), "=r"(second)
                 : "r"(at)
                 : "memory");
    y[i] = first - second;
  }
  sync_tensor_memory();
  if (warp == 0) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(base) : "memory");
  }
}
