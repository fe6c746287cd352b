// Blocks of 32 threads that talk through global memory.
#include "common.cuh"

INLINE u32 read_flag(const u32* flag) {
  u32 value;
  if (TWIN(flag_read_relaxed)) {
    asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  } else {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  }
  return value;
}

INLINE void raise_flag(u32* flag) {
  if (TWIN(flag_written_relaxed)) {
    asm volatile("st.relaxed.gpu.u32 [%0], 1;" ::"l"(flag) : "memory");
  } else {
    asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(flag) : "memory");
  }
}

// Each block adds its row to the next block's result, so later blocks have to run first.
KERNEL chained_sum(const int* x, int* y, u32* flags) {
  int at = blockIdx.x * 32 + threadIdx.x, value = x[at];
  if (blockIdx.x + 1 < gridDim.x) {
    if (threadIdx.x == 0 && !TWIN(flag_ignored)) {
      while (read_flag(flags + blockIdx.x + 1) == 0) __nanosleep(20);
    }
    __syncthreads();
    value += y[at + 32];  // blamed: flag_ignored
  }
  y[at] = value;  // blamed: flag_ignored
  __syncthreads();
  if (threadIdx.x == 0 && !(TWIN(flag_never_raised) && blockIdx.x == 2)) {
    raise_flag(flags + blockIdx.x);
  }
}

// The block that takes the last ticket adds up what the others left.
KERNEL last_block_sums(const int* x, int* partial, u32* tickets, int* y) {
  __shared__ bool last;
  int i = threadIdx.x;
  partial[blockIdx.x * 32 + i] = 2 * x[blockIdx.x * 32 + i];
  if (TWIN(fence_of_block_scope)) {
    __threadfence_block();
  } else {
    __threadfence();
  }
  __syncthreads();
  if (i == 0) {
    if (!TWIN(fence_of_block_scope)) __threadfence();
    last = atomicAdd(tickets, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!last) return;
  int sum = 0;
#pragma unroll 1
  for (int block = 0; block < gridDim.x; ++block) sum += partial[block * 32 + i];
  y[i] = sum;
}

// A barrier across the grid, which works only if every block is resident.
KERNEL grid_barrier(u32* arrivals, u32* y) {
  if (threadIdx.x != 0) return;
  asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
  while (read_flag(arrivals) < gridDim.x) {}
  if (blockIdx.x == 0) *y = read_flag(arrivals);
}

// Blocks write next to each other, in the same words.
KERNEL byte_per_block(u8* y) {
  int at = threadIdx.x * gridDim.x + blockIdx.x;
  if (TWIN(blocks_write_one_byte) && at == 42) at = 41;
  y[at] = blockIdx.x + 1;
}

// A warp spins on shared memory until the other one is done.
KERNEL spin_in_block(const int* x, int* y) {
  __shared__ int slots[32];
  __shared__ volatile int ready;
  int lane = threadIdx.x % 32;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x < 32) {
    while (ready != (TWIN(spin_on_wrong_value) ? 2 : 1)) {}
    __threadfence_block();
    y[lane] = slots[31 - lane];
  } else {
    slots[lane] = x[lane];
    __syncwarp();
    __threadfence_block();
    if (lane == 0) ready = 1;
  }
}
