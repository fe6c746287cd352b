// Barriers and atomics within a block of 128 threads.
#include "common.cuh"

KERNEL tree_sum(const int* x, int* total, int n) {
  __shared__ int partial[128];
  int i = threadIdx.x;
  if (i < n) {
    partial[i] = x[i];
  } else if (!TWIN(padding_never_written)) {
    partial[i] = 0;
  }
#pragma unroll 1
  for (int half = 64; half > 0; half /= 2) {
    if (!TWIN(tree_without_barrier) || half != 32) __syncthreads();
    if (i < half) partial[i] += partial[i + half];  // blamed: padding_never_written
  }
  if (i == 0) *total = partial[0];
}

KERNEL rotate(const int* x, int* y, int rounds) {
  __shared__ int slots[128];
  int i = threadIdx.x, value = x[i];
  if (TWIN(barrier_in_half_a_warp) && i % 32 < 16) __syncthreads();
#pragma unroll 1
  for (int round = 0; round < rounds + (TWIN(barrier_in_uneven_loop) && i % 2); ++round) {
    slots[i] = value;  // blamed: overwrite_before_read
    __syncthreads();
    value += slots[(i + 33) % 128];  // blamed: overwrite_before_read
    if (!TWIN(overwrite_before_read)) __syncthreads();
  }
  y[TWIN(two_warps_write_one_element) && i == 100 ? 3 : i] = value;
  y[128 + i] = __syncthreads_count(value > 0) + 1000 * __syncthreads_and(value > 0) +
               2000 * __syncthreads_or(value > 0);
}

// Neighbouring bytes of a word belong to different warps, which is no race.
KERNEL interleave_bytes(const int* x, u32* y) {
  __shared__ alignas(4) u8 bytes[128];
  int i = threadIdx.x;
  bytes[i % 32 * 4 + i / 32] = x[i];
  __syncthreads();
  if (i < 32) y[i] = ((u32*)bytes)[i];
}

// Two warps produce and two consume, through named barriers 1 (full) and 2 (empty).
KERNEL named_barriers(const int* x, int* y, int rounds) {
  __shared__ int slots[64];
  int i = threadIdx.x % 64, sum = 0;
  if (threadIdx.x < 64) {
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      slots[i] = x[i] * (round + 1);
      asm volatile("bar.arrive 1, 128;" ::: "memory");
      asm volatile("bar.sync %0, 128;" ::"n"(TWIN(named_barrier_mixed_up) ? 3 : 2) : "memory");
    }
    return;
  }
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    asm volatile("barrier.sync 1, 128;" ::: "memory");
    if (TWIN(released_before_read)) asm volatile("barrier.arrive 2, 128;" ::: "memory");
    sum += slots[63 - i];
    if (!TWIN(released_before_read)) asm volatile("barrier.arrive 2, 128;" ::: "memory");
  }
  asm volatile("bar.sync 4, 64;" ::: "memory");
  y[i] = sum;
}

// Each operation is one whose final value doesn't depend on the order.
KERNEL atomics(const int* x, int* y, u64* wide, double* real) {
  __shared__ int bins[8];
  int i = threadIdx.x, value = x[i];
  if (i < 8) bins[i] = 0;
  __syncthreads();
  if (TWIN(plain_increment_among_atomics) && i == 77) {
    bins[value & 7] += 1;
  } else {
    atomicAdd(&bins[value & 7], 1);
  }
  __syncthreads();
  if (i < 8) atomicAdd(y + i, bins[i]);
  atomicMin(y + 8, value);
  atomicMax(y + 9, value);
  atomicMax((u32*)y + 10, (u32)value);
  atomicOr(y + 11, value & 0x333);
  atomicXor(y + 12, value + blockIdx.x * i);
  atomicInc((u32*)y + 13, 99);
  atomicDec((u32*)y + 14, 99);
  // Tickets come in any order, but their sum is fixed.
  asm volatile("red.global.add.s32 [%0], %1;" ::"l"(y + 16), "r"(atomicAdd(y + 15, 1)) : "memory");
  atomicAdd(wide, (u64)(u32)value);
  atomicAdd(real, value * 0.25);
  for (int seen = 0, old; (old = atomicCAS(y + 17, seen, seen + value)) != seen;) seen = old;
}
