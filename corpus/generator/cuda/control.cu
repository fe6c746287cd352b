// Divergent control flow, and the address spaces.
#include "common.cuh"

// Every lane leaves the loop at its own time, and some leave the kernel early.
KERNEL collatz(const u32* start, u32* steps, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  u32 count = 0;
  for (u64 value = start[i]; value != 1; ++count) {
    if (count == 100) return;
    if (value % 2) {
      value = 3 * value + 1;
      continue;
    }
    value /= 2;
  }
  steps[i] = count;
}

KERNEL jump_table(const u32* x, u32* y) {
  u32 value = x[threadIdx.x];
#pragma unroll 1
  for (int step = 0; step < 5; ++step) {
    asm volatile(
        "{\n"
        "targets: .branchtargets triple, flip, halve, done;\n"
        "brx.idx %1, targets;\n"
        "triple: mad.lo.u32 %0, %0, 3, 1; bra done;\n"
        "flip: xor.b32 %0, %0, 0x57;\n"
        "halve: shr.u32 %0, %0, 1;\n"
        "done:\n"
        "}"
        : "+r"(value)
        : "r"(value % 4));
  }
  y[threadIdx.x] = value;
}

// An insertion sort for each thread, whose indices keep the array in local memory.
KERNEL local_sort(const short* x, short* y, int n) {
  short row[12];
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    short value = x[threadIdx.x * n + i];
    int at = i;
#pragma unroll 1
    for (; at > 0 && row[at - 1] > value; --at) row[at] = row[at - 1];
    row[at] = value;
  }
#pragma unroll 1
  for (int i = 0; i < n; ++i) y[threadIdx.x * n + i] = row[i];
}

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ int squares[4] = {1, 4, 9, 16};

// One load and one store reach a different address space in each lane.
KERNEL generic_addresses(int* x, int* y) {
  __shared__ int in_shared[64];
  int i = threadIdx.x;
  int in_local[2] = {-i, 1000 + i};
  in_shared[i] = 100 + i;
  int* place = i % 3 == 0 ? x + i : i % 3 == 1 ? in_shared + i : in_local + i % 2;
  asm volatile("" : "+l"(place)::"memory");
  *place += primes[i % 4] * squares[i / 16];
  asm volatile("" ::: "memory");
  y[i] = x[i] + in_shared[i] + in_local[0] + in_local[1];
  y[64 + i] = __isGlobal(place) + 2 * __isShared(place) + 4 * __isLocal(place);
}

KERNEL coordinates(u32* y) {
  u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  y[block * blockDim.x * blockDim.y * blockDim.z + thread] = block << 16 | thread << 8 | lane;
}

// Copies bytes by way of shared memory: sixteen at a time, then the tail one at a time.
KERNEL copy_bytes(const u8* x, u8* y, int n) {
  extern __shared__ uint4 staging[];
  u8* bytes = (u8*)staging;
  int i = threadIdx.x;
  const u8* from = x + 4 * TWIN(misaligned_vector_load);
  if (i < n / 16) staging[i] = ((const uint4*)from)[i];  // blamed: misaligned_vector_load
  int tail = n / 16 * 16 + i;
  if (tail < n) bytes[tail] = x[tail + TWIN(read_one_byte_past_end)];
  if (TWIN(shared_one_byte_past_end) && i == 0) bytes[n] = 0;
  __syncthreads();
  if (TWIN(misaligned_shared_load) && i == 0) y[0] = *(volatile u32*)(bytes + n - 5);
#pragma unroll 1
  for (int at = i; at < n; at += blockDim.x) y[at] = bytes[n - 1 - at];
  if (TWIN(write_one_byte_past_end) && i == 0) y[n] = 0;  // blamed: write_one_byte_past_end
  if (TWIN(write_one_byte_before_start) && i == 0) y[-1] = 0;
  if (TWIN(word_straddles_end) && i == 0) y[0] = *(const volatile u32*)(x + n / 4 * 4);
}
