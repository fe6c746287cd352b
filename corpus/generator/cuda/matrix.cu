// Matrix instructions in forms that Triton doesn't emit. Layouts follow the PTX manual.
#include "common.cuh"

// `x` is four 8x8 matrices. Each `ldmatrix` form leaves its registers in `loaded`, and each
// `stmatrix` form stores the registers that a plain `ldmatrix.x4` would load, to `stored`.
KERNEL matrix_moves(const u32* x, u32* loaded, u32* stored) {
  __shared__ alignas(16) u32 source[128], target[14 * 32];
  int lane = threadIdx.x;
  u32 plain[4], r[14];
  for (int m = 0; m < 4; ++m) source[32 * m + lane] = plain[m] = x[32 * m + lane];
  __syncwarp();
  u32 from = shared(source) + 16 * lane + 8 * (TWIN(ldmatrix_row_misaligned) && lane == 3);
  u32 to = shared(target) + 16 * lane;

#define MOVES(trans, first)                                                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 {%0}, [%7];\n"                  \
               "ldmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 {%1, %2}, [%7];\n"              \
               "ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%3, %4, %5, %6}, [%7];"        \
               : "=&r"(r[first]), "=&r"(r[first + 1]), "=&r"(r[first + 2]), "=&r"(r[first + 3]),  \
                 "=&r"(r[first + 4]), "=&r"(r[first + 5]), "=&r"(r[first + 6])                    \
               : "r"(from)                                                                        \
               : "memory");                                                                       \
  asm volatile("stmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 [%0], {%1};\n"                  \
               "stmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 [%0+128], {%1, %2};\n"          \
               "stmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 [%0+384], {%1, %2, %3, %4};" :: \
                   "r"(to + 128 * first), "r"(plain[0]), "r"(plain[1]), "r"(plain[2]),            \
                   "r"(plain[3])                                                                  \
               : "memory")
  if (TWIN(ldmatrix_in_half_a_warp) && lane < 16) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r[0]) : "r"(from));
  }
  __syncwarp();
  MOVES("", 0);
  MOVES(".trans", 7);

  __syncwarp();
  for (int m = 0; m < 14; ++m) {
    loaded[32 * m + lane] = r[m];
    stored[32 * m + lane] = target[32 * m + lane];
  }
}

enum Swizzle : u64 { NO_SWIZZLE = 0, BYTES_128 = 1, BYTES_64 = 2 };

INLINE u64 descriptor(const void* start, u64 leading, u64 stride, Swizzle swizzle) {
  return (shared(start) & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Ties the accumulator to the wait, so that the compiler reads it no earlier.
template <int COUNT>
INLINE void wgmma_wait(float (&d)[COUNT]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

template <int COUNT>
INLINE void store_accumulator(u32* c, const float (&d)[COUNT]) {
  c += (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * COUNT + threadIdx.x % 4;
#pragma unroll
  for (int i = 0; i < COUNT; i += 2) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;"
        : "=r"(c[i / 2 % 2 * 8 * COUNT + i / 4 * 4])
        : "f"(d[i + 1]), "f"(d[i]));
  }
}

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define TWELVE(i) FOUR(i), FOUR(i + 4), FOUR(i + 8)
#define TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "

// c[64, 192] = a[64, 32] b[32, 192]. Each instruction spans three 128-byte atoms of `b`.
KERNEL wgmma_n192(MAP a, MAP b, u32* c) {
  __shared__ alignas(1024) u16 left[64][32], right[3][32][64];
  __shared__ u64 loaded;
  block_barrier_init(&loaded, 1);
  if (threadIdx.x == 0) {
    arrive_expect(&loaded, sizeof left + sizeof right);
    tensor_load(left, a, 0, 0, &loaded);
    for (int atom = 0; atom < 3; ++atom) tensor_load(right[atom], b, 0, 64 * atom, &loaded);
  }
  if (!TWIN(wgmma_reads_copy_in_flight)) wait(&loaded, 0);
  __syncwarp();
  float d[96] = {};
#pragma unroll 1
  for (int k = 0; k < 32; k += 16) {
    wgmma_fence();
    asm volatile("wgmma.mma_async.sync.aligned.m64n192k16.f32.f16.f16 {" TEN() TEN(1) TEN(2) TEN(3)
                     TEN(4) TEN(5) TEN(6) TEN(7) TEN(8)
                 "%90, %91, %92, %93, %94, %95}, %96, %97, 1, 1, 1, 0, 1;"
                 : TWELVE(0), TWELVE(12), TWELVE(24), TWELVE(36), TWELVE(48), TWELVE(60),
                   TWELVE(72), TWELVE(84)
                 : "l"(descriptor(&left[0][k], 16, 8 * sizeof left[0], BYTES_64)),
                   "l"(descriptor(right[0][k], sizeof right[0], 1024, BYTES_128))
                 : "memory");
    wgmma_commit();
    wgmma_wait(d);
  }
  if (TWIN(wgmma_reads_copy_in_flight)) wait(&loaded, 0);
  store_accumulator(c, d);
}

// c[64, 24] = -a[64, 16] b[16, 24], from unswizzled 8x8 core matrices that threads write.
// `b` is given with its depth contiguous.
KERNEL wgmma_n24(const uint4* a, const uint4* b, u32* c) {
  __shared__ alignas(128) uint4 left[8][2][8], right[3][2][8];
  int i = threadIdx.x, row = i / 2;
  left[row / 8][i % 2][row % 8] = a[i];
  if (row < 24 - TWIN(wgmma_reads_unwritten_row)) right[row / 8][i % 2][row % 8] = b[i];
  if (!TWIN(wgmma_without_proxy_fence)) fence_proxy_shared();
  if (!TWIN(wgmma_without_barrier)) __syncthreads();
  // With scale-d off, what the accumulator held doesn't count.
  float d[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  for (float& value : d) asm volatile("" : "+f"(value)::"memory");
#define NEGATED_PRODUCT(after)                                                               \
  asm volatile("wgmma.fence.sync.aligned;\n"                                                 \
               "wgmma.mma_async.sync.aligned.m64n24k16.f32.f16.f16 {" TEN()                  \
               "%10, %11}, %12, %13, 0, -1, 1, 0, 0;\n"                                      \
               "wgmma.commit_group.sync.aligned;\n" after                                    \
               : TWELVE(0)                                                                   \
               : "l"(descriptor(left, 128, 256, NO_SWIZZLE)),                                \
                 "l"(descriptor(right, 128, 256, NO_SWIZZLE))                                \
               : "memory")
  if (TWIN(accumulator_written_in_flight)) {
    NEGATED_PRODUCT("mov.f32 %5, 0f00000000;");
  } else {
    NEGATED_PRODUCT("");
  }
  if (TWIN(operand_overwritten_in_flight) && i == 0) *(volatile u32*)right = 0;
  wgmma_wait(d);
  store_accumulator(c, d);
}

// c[64, 8] = a[64, 16] b[16, 8], with `a` in registers and `b` given with its depth contiguous.
KERNEL wgmma_n8(const u32* a, const uint4* b, u32* c) {
  __shared__ alignas(128) uint4 right[2][8];
  int i = threadIdx.x;
  if (i < 16) right[i % 2][i / 2] = b[i];
  fence_proxy_shared();
  __syncthreads();
  a += (i / 32 * 16 + i % 32 / 4) * 8 + i % 4;
  u32 left[4] = {a[0], a[64], a[4], a[68]};
  float d[4] = {};
#define PRODUCT(after)                                                                          \
  asm volatile("wgmma.fence.sync.aligned;\n"                                                    \
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "                             \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, 0;\n"                          \
               "wgmma.commit_group.sync.aligned;\n" after "wgmma.wait_group.sync.aligned 0;"    \
               : FOUR(0), "+r"(left[0]), "+r"(left[1]), "+r"(left[2]), "+r"(left[3])            \
               : "l"(descriptor(right, 128, 256, NO_SWIZZLE))                                   \
               : "memory")
  if (TWIN(fragment_written_in_flight)) {
    PRODUCT("mov.b32 %5, 0;\n");
  } else {
    PRODUCT("");
  }
  store_accumulator(c, d);
}

// The smaller shapes of `mma.sync`: c[16, 8] from f16 of depth 8, and from s8 and u8 of depth 16.
// Each `b` is given with its depth contiguous.
KERNEL small_mma(const u32* a, const u32* b, const u32* a8, const u32* b8, u32* c, int* c8) {
  int lane = threadIdx.x, e[4];
  float d[4] = {};
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : FOUR(0)
               : "r"(a[lane]), "r"(a[32 + lane]), "r"(b[lane]));
  store_accumulator(c, d);
  asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.u8.s32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
               : "=r"(e[0]), "=r"(e[1]), "=r"(e[2]), "=r"(e[3])
               : "r"(a8[lane]), "r"(a8[32 + lane]), "r"(b8[lane]), "r"(0));
  for (int n = 0; n < 4; ++n) c8[n / 2 * 64 + 2 * lane + n % 2] = e[n];
}
