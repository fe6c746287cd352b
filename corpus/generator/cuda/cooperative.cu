// The cooperative groups that need memory from the driver.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "common.cuh"

namespace cg = cooperative_groups;

// A scan of the whole grid, which doubles its reach in each round.
KERNEL grid_scan(int* y) {
  cg::grid_group grid = cg::this_grid();
  int i = grid.thread_rank();
  for (int reach = 1; reach < grid.num_threads(); reach *= 2) {
    int earlier = i >= reach ? y[i - reach] : 0;  // blamed: grid_sync_missing
    if (TWIN(grid_sync_missing)) {
      __syncthreads();
    } else {
      grid.sync();
    }
    y[i] += earlier;  // blamed: grid_sync_missing
    grid.sync();
  }
}

// Tiles of two warps reverse their values, then run one collective after another on them.
KERNEL wide_tiles(const int* x, int* y) {
  __shared__ int values[128];
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  values[threadIdx.x] = x[threadIdx.x];
  if (!TWIN(tile_sync_missing)) tile.sync();
  int value = values[threadIdx.x ^ 63];
  int total = cg::reduce(tile, float(value), cg::plus<float>());
  total += cg::inclusive_scan(tile, value);
  total += cg::reduce(tile, value, cg::greater<int>());
  total += tile.shfl(value, 40);
  y[threadIdx.x] = total + tile.any(value > 990);
}
