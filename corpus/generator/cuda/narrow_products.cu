// Products of 8-bit operands, with A and B in each pairing of types. Layouts follow the PTX manual.
// `a` holds rows of 32 bytes, and `b` columns. Each pairing reads those same bytes as its own types.
#include "common.cuh"

// The 32 bits of each accumulator, for eight columns. `c` moves on to the next result.
INLINE void store(u32*& c, const u32 (&d)[4]) {
  int at = (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * 8 + threadIdx.x % 4 * 2;
  for (int n = 0; n < 4; ++n) c[at + n / 2 * 64 + n % 2] = d[n];
  c += 4 * blockDim.x;
}

#define FRAGMENT_OF_A                                                             \
  a += (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * 8 + threadIdx.x % 4;      \
  const u32 left[4] = {a[0], a[64], a[4], a[68]}

#define PAIRINGS(PRODUCT, sum, first, second) \
  PRODUCT(sum, first, first) PRODUCT(sum, first, second) PRODUCT(sum, second, first) \
  PRODUCT(sum, second, second)

#define MMA(sum, a_type, b_type)                                                              \
  {                                                                                           \
    u32 d[4] = {};                                                                            \
    asm volatile("mma.sync.aligned.m16n8k32.row.col." sum "." a_type "." b_type "." sum       \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                             \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(b[0]), "r"(b[4])); \
    store(c, d);                                                                              \
  }

#define MMA_KERNEL(name, sum, first, second)           \
  KERNEL name(const u32* a, const u32* b, u32* c) {    \
    FRAGMENT_OF_A;                                     \
    b += threadIdx.x / 4 * 8 + threadIdx.x % 4;        \
    PAIRINGS(MMA, sum, first, second)                  \
  }

MMA_KERNEL(mma_int8_pairs, "s32", "s8", "u8")
MMA_KERNEL(mma_fp8_pairs, "f32", "e4m3", "e5m2")

#if __CUDA_ARCH__ == 900

// Of unswizzled core matrices, 128 bytes apart along the depth and 256 across it.
INLINE u64 descriptor(const void* start) {
  return (shared(start) & 0x3ffff) >> 4 | u64(128 >> 4) << 16 | u64(256 >> 4) << 32;
}

// Only the float forms can negate their operands.
#define SCALES_s32 ""
#define SCALES_f32 ", 1, 1"

#define WGMMA(sum, types, a_operand)                                                         \
  {                                                                                          \
    u32 d[4] = {};                                                                           \
    asm volatile("wgmma.fence.sync.aligned;\n"                                               \
                 "wgmma.mma_async.sync.aligned.m64n8k32." #sum "." types                     \
                 " {%0, %1, %2, %3}, " a_operand ", %9, 1" SCALES_##sum ";\n"                \
                 "wgmma.commit_group.sync.aligned;\n"                                        \
                 "wgmma.wait_group.sync.aligned 0;"                                          \
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                            \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),                   \
                   "l"(descriptor(rows)), "l"(descriptor(columns))                           \
                 : "memory");                                                                \
    store(c, d);                                                                             \
  }

#define FROM_SHARED(sum, a_type, b_type) WGMMA(sum, a_type "." b_type, "%8")
#define FROM_REGISTERS(sum, a_type, b_type) WGMMA(sum, a_type "." b_type, "{%4, %5, %6, %7}")

// The pairings with A in shared memory go to `c`, and those with A in registers to `again`.
#define WGMMA_KERNEL(name, sum, first, second)                           \
  KERNEL name(const u32* a, const uint4* b, u32* c, u32* again) {        \
    __shared__ alignas(128) uint4 rows[8][2][8], columns[2][8];          \
    int i = threadIdx.x;                                                 \
    rows[i / 16][i % 2][i / 2 % 8] = ((const uint4*)a)[i];               \
    if (i < 16) columns[i % 2][i / 2] = b[i];                            \
    fence_proxy_shared();                                                \
    __syncthreads();                                                     \
    FRAGMENT_OF_A;                                                       \
    PAIRINGS(FROM_SHARED, sum, first, second)                            \
    c = again;                                                           \
    PAIRINGS(FROM_REGISTERS, sum, first, second)                         \
  }

WGMMA_KERNEL(wgmma_int8_pairs, s32, "s8", "u8")
WGMMA_KERNEL(wgmma_fp8_pairs, f32, "e4m3", "e5m2")

#endif
