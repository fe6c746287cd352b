// What the CUDA kernels share: the switch between twins, and thin wrappers of PTX instructions.
#pragma once

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

__host__ __device__ consteval bool same_text(const char* a, const char* b) {
  for (; *a && *a == *b; ++a, ++b) {}
  return *a == *b;
}

// True only while compiling the faulty twin of that name.
#define TWIN(name) same_text(CHOSEN_TWIN, #name)

struct alignas(64) TensorMap {
  u8 opaque[128];
};
#define MAP const __grid_constant__ TensorMap

INLINE u32 shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

INLINE void barrier_init(u64* barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared(barrier)), "r"(arrivals)
               : "memory");
}

INLINE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared(barrier)) : "memory");
}

INLINE void arrive(u64* barrier, u32 count) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(shared(barrier)), "r"(count)
               : "memory");
}

INLINE void arrive_expect(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared(barrier)),
               "r"(bytes)
               : "memory");
}

// `form` is the instruction's name between `mbarrier.` and its state space.
#define WAIT_WITH(form, barrier, parity)                                                    \
  for (u32 done = 0; !done;)                                                                \
  asm volatile("{ .reg .pred p; mbarrier." form ".shared::cta.b64 p, [%1], %2; "            \
               "selp.u32 %0, 1, 0, p; }"                                                    \
               : "=r"(done)                                                                 \
               : "r"(shared(barrier)), "r"(parity)                                          \
               : "memory")

INLINE void wait(u64* barrier, u32 parity) { WAIT_WITH("try_wait.parity", barrier, parity); }

INLINE void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }

INLINE void fence_proxy_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Sets up a barrier for the whole block and its copies.
INLINE void block_barrier_init(u64* barrier, u32 arrivals) {
  if (threadIdx.x == 0) {
    barrier_init(barrier, arrivals);
    fence_barrier_init();
    fence_proxy_shared();
  }
  __syncthreads();
}

INLINE bool elect() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

INLINE void bulk_load(void* to, const void* from, u32 bytes, u64* barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1], %2, [%3];" ::"r"(shared(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared(barrier))
               : "memory");
}

INLINE void tensor_load(void* to, const TensorMap& map, int row, int column, u64* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.tile.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared(barrier))
               : "memory");
}
