// Kernels built on CUB, cooperative groups and libcu++, whose authors chose the synchronisation.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "plain.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

KERNEL cub_scan(const int* x, int* y) {
  cub::BlockScan<int, 128>().ExclusiveSum(x[threadIdx.x], y[threadIdx.x]);
}

KERNEL cub_sort(const int* x, int* y) {
  int keys[2] = {x[2 * threadIdx.x], x[2 * threadIdx.x + 1]};
  cub::BlockRadixSort<int, 64, 2>().Sort(keys);
  y[2 * threadIdx.x] = keys[0];
  y[2 * threadIdx.x + 1] = keys[1];
}

KERNEL group_reduce(const int* x, int* y) {
  auto group = cg::tiled_partition<8>(cg::this_thread_block());
  y[threadIdx.x] = cg::reduce(group, x[threadIdx.x], cg::greater<int>());
}

// Sums four rows of 32, each read backwards, through a pipeline of two stages.
KERNEL library_pipeline(const int* x, int* y, int rows) {
  __shared__ alignas(16) int stages[2][32];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
#pragma unroll 1
  for (int row = -1; row < rows; ++row) {
    if (int next = row + 1; next < rows) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stages[next % 2], x + 32 * next, cuda::aligned_size_t<16>(128),
                         pipeline);
      pipeline.producer_commit();
    }
    if (row < 0) continue;
    pipeline.consumer_wait();
    sum += stages[row % 2][31 - threadIdx.x];
    pipeline.consumer_release();
  }
  y[threadIdx.x] = sum;
}

// The first warp hands its values to the second, through fences around a relaxed flag.
KERNEL library_fences(const int* x, int* y) {
  __shared__ int values[32], flags[32];
  int lane = threadIdx.x % 32;
  if (threadIdx.x < 32) flags[lane] = 0;
  __syncthreads();
  cuda::atomic_ref<int, cuda::thread_scope_block> flag(flags[lane]);
  if (threadIdx.x < 32) {
    values[lane] = x[lane];
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_block);
    flag.store(1, cuda::memory_order_relaxed);
  } else {
    while (!flag.load(cuda::memory_order_relaxed)) {}
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_block);
    y[lane] = values[lane];
  }
}

#if __CUDA_ARCH__ >= 900
// Two blocks swap their values, through fences of the cluster's scope.
KERNEL library_cluster(const int* x, int* y) {
  using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  __shared__ int inbox[64], flags[64];
  auto cluster = cg::this_cluster();
  int t = threadIdx.x, other = 1 - cluster.block_rank(), at = 64 * cluster.block_rank() + t;
  flags[t] = 0;
  cluster.sync();
  cluster.map_shared_rank(inbox, other)[t] = x[at];
  __nv_atomic_thread_fence(__NV_ATOMIC_ACQ_REL, __NV_THREAD_SCOPE_CLUSTER);
  Flag(cluster.map_shared_rank(flags, other)[t]).store(1, cuda::memory_order_relaxed);
  while (!Flag(flags[t]).load(cuda::memory_order_relaxed)) {}
  __nv_atomic_thread_fence(__NV_ATOMIC_ACQ_REL, __NV_THREAD_SCOPE_CLUSTER);
  y[at] = inbox[t];
  cluster.sync();
}
#endif
