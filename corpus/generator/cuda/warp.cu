// What the lanes of a warp do together. Each result is a row of `y`.
#include "common.cuh"

constexpr u32 ALL = 0xffffffff;

KERNEL shuffles(const int* x, int* y) {
  int lane = threadIdx.x, value = x[lane];
  y += lane;
  y[0] = __shfl_sync(ALL, value, 7 * lane + 3);
  y[32] = __shfl_sync(ALL, value, 11, 8);
  y[64] = __shfl_up_sync(ALL, value, 3);
  y[96] = __shfl_up_sync(ALL, value, 2, 8);
  y[128] = __shfl_down_sync(ALL, value, 5);
  y[160] = __shfl_down_sync(ALL, value, 3, 16);
  y[192] = __shfl_xor_sync(ALL, value, 21);
  y[224] = __shfl_xor_sync(ALL, value, 9, 8);
  // The two sides of a branch meet in separate groups.
  if (lane % 2) {
    y[256] = __shfl_xor_sync(0xaaaaaaaa, value, 2);
  } else {
    y[256] = -__shfl_sync(0x55555555, value, 30);
  }
  asm volatile("{ .reg .pred p; .reg .b32 t; shfl.sync.down.b32 t|p, %1, 4, 31, -1; "
               "selp.s32 %0, t, -1, p; }"
               : "=r"(y[288])
               : "r"(value));
}

KERNEL votes(const int* x, int* y) {
  int lane = threadIdx.x, value = x[lane], all_equal;
  y += lane;
  y[0] = __ballot_sync(ALL, value > 0);
  y[32] = __all_sync(ALL, value > 0) + 2 * __all_sync(ALL, value > -2000);
  y[64] = __any_sync(ALL, value > 0) + 2 * __any_sync(ALL, value > 2000);
  y[96] = __uni_sync(ALL, value > 0) + 2 * __uni_sync(ALL, value > 2000);
  y[128] = __match_any_sync(ALL, value & 3);
  y[160] = __match_all_sync(ALL, value, &all_equal) ^ __match_all_sync(ALL, 5, &all_equal);
  y[192] = __reduce_add_sync(ALL, value);
  y[224] = __reduce_min_sync(ALL, value);
  y[256] = __reduce_max_sync(ALL, value);
  y[288] = __reduce_min_sync(ALL, (u32)value);
  y[320] = __reduce_max_sync(ALL, (u32)value);
  y[352] = __reduce_and_sync(ALL, value | 0x155);
  y[384] = __reduce_or_sync(ALL, value & 0x155);
  y[416] = __reduce_xor_sync(ALL, value);
  u32 positive = __ballot_sync(ALL, value > 0);
  if (value > 0) y[448] = __reduce_add_sync(positive, value);
  y[480] = __popc(__ballot_sync(ALL, elect()));
}

// Lanes are threads of their own: shared memory between them needs a barrier too.
KERNEL warp_exchange(const int* x, int* y) {
  __shared__ int slots[32];
  int lane = threadIdx.x;
  slots[lane] = x[lane];
  __syncwarp();
  int opposite = slots[31 - lane];
  __syncwarp();
  slots[lane] = 2 * opposite;  // blamed: lanes_without_syncwarp
  if (!TWIN(lanes_without_syncwarp)) __syncwarp(lane < 16 ? 0xffff : 0xffff0000);
  y[lane] = slots[lane ^ 5];  // blamed: lanes_without_syncwarp
}

// One lane takes the lock at a time, so its neighbours must not keep it from running.
KERNEL lane_lock(const int* x, int* total) {
  __shared__ int lock, sum;
  if (threadIdx.x == 0) lock = sum = 0;
  __syncthreads();
  while (atomicCAS_block(&lock, 0, 1) != 0) {}
  __threadfence_block();
  sum += x[threadIdx.x % 32];
  __threadfence_block();
  atomicExch_block(&lock, 0);
  __syncthreads();
  if (threadIdx.x == 0) *total = sum;
}
