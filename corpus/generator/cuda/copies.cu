// Asynchronous copies, for blocks of 128 threads.
#include "common.cuh"

#define CP_ASYNC(cache, to, from, bytes, present)                                            \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ", %2;" ::"r"(shared(to)), \
               "l"(__cvta_generic_to_global(from)), "r"(present)                             \
               : "memory")

// Three groups, one of each size. The 16-byte copies fill their last word with zeros.
KERNEL cp_async_groups(const int* x, int* y) {
  __shared__ alignas(16) int tiles[3][128];
  int i = threadIdx.x;
  CP_ASYNC("ca", &tiles[0][i], x + i, 4, 4);
  asm volatile("cp.async.commit_group;");
  if (i < 64) CP_ASYNC("ca", &tiles[1][2 * i], x + 2 * i, 8, 8);
  asm volatile("cp.async.commit_group;");
  if (i < 32) CP_ASYNC("cg", &tiles[2][4 * i], x + 4 * i, 16, 12);
  asm volatile("cp.async.commit_group;");

  asm volatile("cp.async.wait_group 2;" ::: "memory");
  y[i] = tiles[0][i];
  asm volatile("cp.async.wait_group %0;" ::"n"(1 + TWIN(cp_async_one_group_short)) : "memory");
  __syncthreads();
  y[128 + i] = tiles[1][127 - i];
  asm volatile("cp.async.wait_all;" ::: "memory");
  if (!TWIN(cp_async_of_another_thread)) __syncthreads();
  y[256 + i] = tiles[2][127 - i];
}

KERNEL cp_async_barrier(const int* x, int* y) {
  __shared__ int tile[128];
  __shared__ u64 loaded;
  int i = threadIdx.x;
  if (i == 0) barrier_init(&loaded, 128);
  __syncthreads();
  CP_ASYNC("ca", tile + i, x + i, 4, 4);
  if (TWIN(cp_async_plain_arrival)) {
    arrive(&loaded);
  } else {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared(&loaded))
                 : "memory");
  }
  WAIT_WITH("test_wait.parity", &loaded, 0);
  y[i] = tile[127 - i];
}

#if __CUDA_ARCH__ >= 900

// Stores four rows through two buffers, then reads the first back from global memory.
KERNEL bulk_stores(const int* x, int* y, int* echo) {
  __shared__ alignas(16) int staging[2][128];
  int i = threadIdx.x;
#pragma unroll 1
  for (int row = 0; row < 4; ++row) {
    if (i == 0 && !TWIN(source_overwritten_in_flight)) {
      asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    }
    __syncthreads();
    staging[row % 2][i] = x[i] * (row + 1);  // blamed: bulk_store_without_fence
    if (!TWIN(bulk_store_without_fence) && !TWIN(fence_before_write)) fence_proxy_shared();
    __syncthreads();
    if (i == 0) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;" ::"l"(
                       __cvta_generic_to_global(y + 128 * row)),
                   "r"(shared(staging[row % 2]))
                   : "memory");
      asm volatile("cp.async.bulk.commit_group;");
    }
    if (TWIN(fence_before_write)) fence_proxy_shared();
  }
  if (i == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  if (i == 0 && !TWIN(only_source_awaited)) {
    asm volatile("cp.async.bulk.wait_group 3;" ::: "memory");
  }
  __syncthreads();
  echo[i] = y[127 - i];
  if (i == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Ordinary stores to global memory feed a bulk load, and every block adds the tile to `y`.
KERNEL through_global(const int* x, int* spill, int* y) {
  __shared__ alignas(16) int tile[128];
  __shared__ u64 loaded;
  int i = threadIdx.x;
  spill += 128 * blockIdx.x;
  block_barrier_init(&loaded, 1);
  spill[i] = x[127 - i];
  if (TWIN(fence_for_wrong_space)) {
    fence_proxy_shared();
  } else if (blockIdx.x == 0) {
    asm volatile("fence.proxy.async.global;" ::: "memory");
  } else {
    fence_proxy();
  }
  __syncthreads();
  if (i != 0) return;
  arrive_expect(&loaded, 512);
  bulk_load(tile, spill, 512, &loaded);
  wait(&loaded, 0);
  u64 to = __cvta_generic_to_global(y);
  if (TWIN(blocks_store_to_one_tile)) {
    to += 16 * blockIdx.x;
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(to),
                 "r"(shared(tile))
                 : "memory");
  } else {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], 512;" ::
                     "l"(to), "r"(shared(tile))
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

#define LOAD_BOX(space, rank, map, to, coordinates)                                        \
  asm volatile("prefetch.tensormap [%1];\n"                                                \
               "cp.async.bulk.tensor." #rank "d.shared::" space                            \
               ".global.mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2];" \
               ::"r"(shared(to)), "l"(&map), "r"(shared(loaded)), "r"(-1), "r"(0), "r"(start) \
               : "memory")

// Loads a 128-byte box of each rank, starting before the array in the outermost dimension.
#define ALL_RANKS(name, space)                                                       \
  KERNEL name(MAP x1, MAP x2, MAP x3, MAP x4, MAP x5, int* y, int start) {           \
    extern __shared__ __align__(128) u8 memory[];                                    \
    u64* loaded = (u64*)memory;                                                      \
    int* tiles = (int*)(memory + (TWIN(box_misaligned_in_shared) ? 64 : 128));       \
    block_barrier_init(loaded, 1);                                                   \
    if (threadIdx.x < 32 && elect()) {                                               \
      arrive_expect(loaded, 128 * (5 + TWIN(two_copies_to_one_tile)));               \
      LOAD_BOX(space, 1, x1, tiles, "%5");                                           \
      LOAD_BOX(space, 2, x2, tiles + 32, "%4, %3");                                  \
      LOAD_BOX(space, 3, x3, tiles + 64, "%4, %4, %3");                              \
      LOAD_BOX(space, 4, x4, tiles + 96, "%4, %4, %4, %3");                          \
      LOAD_BOX(space, 5, x5, tiles + 128, "%4, %4, %4, %4, %3");                     \
      if (TWIN(two_copies_to_one_tile)) LOAD_BOX(space, 2, x2, tiles, "%4, %4");     \
    }                                                                                \
    wait(loaded, 0);                                                                 \
    y[threadIdx.x] = tiles[threadIdx.x];                                             \
  }

ALL_RANKS(all_ranks_cta, "cta")
ALL_RANKS(all_ranks_cluster, "cluster")

#endif
