// For kernels that are handed their registers, shared memory and tensor memory ready laid out.
#pragma once
#include "common.cuh"

// `x` holds each register of every thread in turn, and moves on.
template <int COUNT>
INLINE void take(const u32*& x, u32 (&registers)[COUNT]) {
  for (u32& value : registers) value = x[threadIdx.x], x += blockDim.x;
}

template <int COUNT>
INLINE void give(u32*& y, const u32 (&registers)[COUNT]) {
  for (u32 value : registers) y[threadIdx.x] = value, y += blockDim.x;
}

// Copies words into shared memory, and gives their address in a matrix descriptor's units.
template <int WORDS>
INLINE u64 stage(const u32* image) {
  __shared__ alignas(1024) u32 tile[WORDS];
#pragma unroll 1
  for (int i = threadIdx.x; i < WORDS; i += blockDim.x) tile[i] = image[i];
  fence_proxy_shared();
  __syncthreads();
  return (shared(tile) & 0x3ffff) >> 4;
}

#if __CUDA_ARCH__ == 1000

#define TEXT(x) #x
#define GROUP_OF(blocks) ".cta_group::" TEXT(blocks)
#define GROUP GROUP_OF(BLOCKS)

INLINE void sync_tensor_cores() {
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  if (BLOCKS == 2) {
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
  } else {
    __syncthreads();
  }
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// Fills shared memory and the first `GIVEN` columns, has one thread `issue` its instructions, and
// writes out the `SUMS` columns that follow. Each block of a pair has its own part of each buffer.
template <int WORDS, int GIVEN, int SUMS, class Issue>
INLINE void on_tensor_cores(const u32* image, const u32* columns, u32* y, Issue issue) {
  __shared__ u32 base;
  __shared__ u64 done;
  u64 start = stage<WORDS>(image + blockIdx.x * WORDS);
  block_barrier_init(&done, 1);
  sync_tensor_cores();
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.alloc" GROUP ".sync.aligned.shared::cta.b32 [%0], 128;" ::"r"(shared(&base))
                 : "memory");
  }
  sync_tensor_cores();
  u32 own = base + (threadIdx.x / 32 * 32 << 16);
#pragma unroll 1
  for (int i = TWIN(metadata_never_written); i < GIVEN + SUMS; ++i) {
    u32 word = i < GIVEN ? columns[(blockIdx.x * GIVEN + i) * 128 + threadIdx.x] : 0;
    if (TWIN(metadata_invalid_in_tensor_memory) && threadIdx.x == 77 && i == 0) word |= 15;
    asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};" ::"r"(own + i), "r"(word)
                 : "memory");
  }
  asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory");
  sync_tensor_cores();
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    issue(start, base);
    asm volatile("tcgen05.commit" GROUP ".mbarrier::arrive::one.shared::cluster.multicast::cluster"
                 ".b64 [%0], %1;" ::"r"(shared(&done)), "h"(u16(2 * BLOCKS - 1))
                 : "memory");
  }
  if (TWIN(metadata_overwritten_in_flight)) {
    __syncthreads();
    asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};" ::"r"(own), "r"(0x44444444)
                 : "memory");
  }
  wait(&done, 0);
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
#pragma unroll 1
  for (int i = 0; i < SUMS; ++i) {
    u32 word;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];\ntcgen05.wait::ld.sync.aligned;"
                 : "=r"(word)
                 : "r"(own + GIVEN + i)
                 : "memory");
    y[(blockIdx.x * SUMS + i) * 128 + threadIdx.x] = word;
  }
  sync_tensor_cores();
  if (threadIdx.x < 32) {
    asm volatile("tcgen05.dealloc" GROUP ".sync.aligned.b32 %0, 128;" ::"r"(base) : "memory");
  }
}

#endif
