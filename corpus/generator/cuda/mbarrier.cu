// The life of an mbarrier.
#include "common.cuh"

// Warp 0 produces and warp 1 consumes.
KERNEL handoff(const int* x, int* y, int rounds) {
  __shared__ int slots[32];
  __shared__ u64 full, empty;
  int lane = threadIdx.x % 32, sum = 0;
  if (threadIdx.x == 0) {
    barrier_init(&full, TWIN(arrival_missing) ? 33 : 32);
    barrier_init(&empty, 32);
  }
  __syncthreads();
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x < 32) {
      wait(&empty, (round & 1) ^ !TWIN(producer_parity_inverted));
      if (TWIN(arrival_before_write)) arrive(&full);
      slots[lane] = x[lane] * (round + 1);
      if (!TWIN(arrival_before_write)) arrive(&full);
    } else {
      wait(&full, round & 1);
      sum += slots[31 - lane];
      if (!TWIN(one_lane_releases_for_all)) __syncwarp();
      if (lane == 0) arrive(&empty, 32);
    }
  }
  if (threadIdx.x >= 32) y[lane] = sum;
}

// A barrier that guards no data, so that misusing it is the only thing that can go wrong.
// `one` is a parameter because ptxas rejects some of these counts when they are constants.
KERNEL phases(u32* y, u32 one) {
  __shared__ u64 barrier;
  bool leader = threadIdx.x == 32;
  if (threadIdx.x == 0 && !TWIN(barrier_never_initialized)) {
    barrier_init(&barrier, TWIN(count_zero) ? one - 1 : TWIN(count_too_large) ? one << 20 : one);
  }
  if (!TWIN(barrier_init_not_awaited)) __syncthreads();
  if (leader) {
    if (TWIN(too_many_bytes_expected)) {
      arrive_expect(&barrier, one << 20);
    } else {
      arrive(&barrier, TWIN(more_arrivals_than_pending) ? 2 * one : one);
    }
    if (TWIN(phase_overrun)) {
      arrive(&barrier);
      arrive(&barrier);
    }
  }
  __syncthreads();
  wait(&barrier, 0);
  __syncthreads();
  if (leader) {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared(&barrier)) : "memory");
    if (!TWIN(barrier_used_after_inval)) barrier_init(&barrier, (one << 20) - 1);
    arrive(&barrier, TWIN(barrier_used_after_inval) ? one : (one << 20) - 1);
  }
  __syncthreads();
  wait(&barrier, 0);
  y[threadIdx.x] = threadIdx.x;
}

// Ampere's forms: waits on a token, and threads that drop out one round after another.
KERNEL tokens(const int* x, int* y) {
  __shared__ int slots[2][64];
  __shared__ u64 barrier;
  int i = threadIdx.x, value = x[i];
  u32 at = shared(&barrier);
  if (i == 0) barrier_init(&barrier, 64);
  __syncthreads();
#pragma unroll 1
  for (int round = 0, alive = 64; alive > 16; ++round, alive -= 16) {
    slots[round & 1][i] = value;
    u64 token;
    if (i >= alive - 16) {
      asm volatile("mbarrier.arrive_drop.shared.b64 _, [%0];" ::"r"(at) : "memory");
      break;
    }
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(token) : "r"(at) : "memory");
    for (u32 done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; "
                   "selp.u32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(at), "l"(token)
                   : "memory");
    }
    value += slots[round & 1][i + 16];
  }
  y[i] = value;
}

// Expects a whole tile, copies the `n` elements that exist, and completes the rest by hand.
KERNEL clamped_copy(const int* x, int* y, int n) {
  __shared__ alignas(16) int tile[128];
  __shared__ u64 loaded;
  block_barrier_init(&loaded, 1);
  if (threadIdx.x < 32 && elect()) {
    u32 at = shared(&loaded);
#define EXPECT_TILE "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], 512;"
    asm volatile(EXPECT_TILE ::"r"(at) : "memory");  // blamed: bytes_never_completed
    const int* from = x + TWIN(bulk_source_misaligned) + 32 * TWIN(bulk_source_past_end);
    bulk_load(tile, from, 4 * n, &loaded);
    if (!TWIN(bytes_never_completed)) {
      asm volatile("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(at),
                   "r"(512 - 4 * n)
                   : "memory");
    }
    arrive(&loaded);
  }
  wait(&loaded, 0);
  if (threadIdx.x < n || TWIN(read_beyond_clamped_copy)) y[threadIdx.x] = tile[threadIdx.x];
}

// One warpgroup fills a tile with ordinary stores, and completes its bytes as a copy would.
// `complete_tx` is relaxed, so only the fence before it publishes the stores.
KERNEL copy_by_hand(const int* x, int* y) {
  __shared__ int tile[128];
  __shared__ u64 loaded;
  int i = threadIdx.x % 128;
  block_barrier_init(&loaded, 1);
  if (threadIdx.x >= 128) {
    if (i == 0) arrive_expect(&loaded, sizeof tile);
    wait(&loaded, 0);
    y[i] = tile[127 - i];
    return;
  }
  tile[i] = x[i];
  asm volatile("bar.sync 1, 128;" ::: "memory");
  if (i < 32 && elect()) {
    if (!TWIN(complete_tx_without_fence)) asm volatile("fence.acq_rel.cta;" ::: "memory");
    asm volatile("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], 512;" ::"r"(
                     shared(&loaded))
                 : "memory");
  }
}
