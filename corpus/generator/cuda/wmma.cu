// CUDA's `wmma` functions. nvcc picks every instruction, and no kernel but `wmma_elements` knows
// which lane holds what.
#include <cuda_bf16.h>
#include <mma.h>

#include "common.cuh"

using namespace nvcuda::wmma;
namespace narrow = nvcuda::wmma::experimental::precision;

// Multiplies the corners of 32 by 32 matrices. `d` moves on to the next result.
template <int M, int N, int K, class T, class LayoutA, class LayoutB, class In, class C, class D>
INLINE void corner(const In* a, const In* b, const C* c, layout_t from, D*& d, layout_t to) {
  fragment<matrix_a, M, N, K, T, LayoutA> left;
  fragment<matrix_b, M, N, K, T, LayoutB> right;
  fragment<accumulator, M, N, K, C> before;
  fragment<accumulator, M, N, K, D> after;
  load_matrix_sync(left, a, 32);
  load_matrix_sync(right, b, 32);
  load_matrix_sync(before, c, 32, from);
  mma_sync(after, left, right, before);
  store_matrix_sync(d, after, to == mem_row_major ? N : M, to);
  d += M * N;
}

template <int M, int N, int K, class T, class In, class C, class D>
INLINE void both_layouts(const In* a, const In* b, const C* c, D*& d) {
  corner<M, N, K, T, row_major, row_major>(a, b, c, mem_row_major, d, mem_col_major);
  corner<M, N, K, T, col_major, col_major>(a, b, c, mem_col_major, d, mem_row_major);
}

#define EVERY_SHAPE(name, T, C, D)                           \
  KERNEL name(const T* a, const T* b, const C* c, D* d) {    \
    both_layouts<16, 16, 16, T>(a, b, c, d);                 \
    both_layouts<8, 32, 16, T>(a, b, c, d);                  \
    both_layouts<32, 8, 16, T>(a, b, c, d);                  \
  }

EVERY_SHAPE(wmma_f16_f32_f32, half, float, float)
EVERY_SHAPE(wmma_f16_f16_f16, half, half, half)
EVERY_SHAPE(wmma_f16_f16_f32, half, half, float)
EVERY_SHAPE(wmma_f16_f32_f16, half, float, half)
EVERY_SHAPE(wmma_bf16_f32_f32, nv_bfloat16, float, float)
EVERY_SHAPE(wmma_i8_i32_i32, signed char, int, int)
EVERY_SHAPE(wmma_u8_i32_i32, u8, int, int)

KERNEL wmma_f32_f32_f32(const float* a, const float* b, const float* c, float* d) {
  both_layouts<16, 16, 8, precision::tf32>(a, b, c, d);
}

KERNEL wmma_f64_f64_f64(const double* a, const double* b, const double* c, double* d) {
  both_layouts<8, 8, 4, double>(a, b, c, d);
}

// `a` holds rows of 32 bytes, and `b` columns. Each product reads their first 16 as its own type.
template <int K, class T, class Multiply>
INLINE void sub_byte(const u8* a, const u8* b, const int* c, int* d, Multiply multiply) {
  fragment<matrix_a, 8, 8, K, T, row_major> left;
  fragment<matrix_b, 8, 8, K, T, col_major> right;
  fragment<accumulator, 8, 8, K, int> sums;
  load_matrix_sync(left, a, 2 * K);
  load_matrix_sync(right, b, 2 * K);
  load_matrix_sync(sums, c, 32, mem_col_major);
  multiply(sums, left, right);
  store_matrix_sync(d, sums, 8, mem_row_major);
}

KERNEL wmma_sub_byte(const u8* a, const u8* b, const int* c, int* d) {
  using namespace nvcuda::wmma::experimental;
  auto product = [](auto& sums, auto& x, auto& y) { mma_sync(sums, x, y, sums); };
  sub_byte<32, narrow::s4>(a, b, c, d, product);
  sub_byte<32, narrow::u4>(a, b, c, d + 64, product);
  sub_byte<128, narrow::b1>(a, b, c, d + 128, [](auto& sums, auto& x, auto& y) {
    bmma_sync(sums, x, y, sums, bmmaBitOpXOR);
  });
  sub_byte<128, narrow::b1>(a, b, c, d + 192, [](auto& sums, auto& x, auto& y) {
    bmma_sync(sums, x, y, sums, bmmaBitOpAND);
  });
}

// relu(a @ b + bias) of 32 by 32 matrices, in four warps, through padded tiles. The bias is one
// row, which a stride of zero repeats, and the sums become f16 an element at a time.
KERNEL wmma_layer(const half* a, const half* b, const float* bias, half* d) {
  constexpr int STRIDE = TWIN(wmma_stride_misaligned) ? 36 : 40;
  __shared__ alignas(32) half left[32][STRIDE], right[32][STRIDE];
  for (int i = threadIdx.x; i < 32 * 32 - TWIN(wmma_reads_unwritten); i += 128) {
    left[i / 32][i % 32] = a[i];
    right[i / 32][i % 32] = b[i];
  }
  if (!TWIN(wmma_without_barrier)) __syncthreads();
  if (TWIN(wmma_in_half_a_warp) && threadIdx.x >= 112) return;
  int row = threadIdx.x / 64 * 16, column = threadIdx.x / 32 % 2 * 16;
  fragment<accumulator, 16, 16, 16, float> sums;
  load_matrix_sync(sums, bias + column + TWIN(wmma_misaligned), 0, mem_row_major);
  for (int k = 0; k < 32; k += 16) {
    fragment<matrix_a, 16, 16, 16, half, row_major> x;
    fragment<matrix_b, 16, 16, 16, half, row_major> y;
    load_matrix_sync(x, &left[row][k], STRIDE);
    load_matrix_sync(y, &right[k][column], STRIDE);
    mma_sync(sums, x, y, sums);
  }
  fragment<accumulator, 16, 16, 16, half> result;
  for (int i = 0; i < sums.num_elements; ++i) result.x[i] = fmaxf(sums.x[i], 0);
  if (TWIN(wmma_stores_overlap)) column /= 2;
  store_matrix_sync(d + (row + TWIN(wmma_past_end)) * 32 + column, result, 32, mem_row_major);
}

// Each lane writes out its own elements. `y` moves on to the next fragment's.
template <class Fragment, class T, class... Layout>
INLINE void spill(const T* x, half*& y, Layout... layout) {
  Fragment part;
  load_matrix_sync(part, x, 32, layout...);
  for (int i = 0; i < part.num_elements; ++i) y[i * 32 + threadIdx.x] = part.x[i];
  y += 32 * part.num_elements;
}

template <int M, int N>
INLINE void spill_shape(const half* x, const float* wide, half*& y) {
  spill<fragment<matrix_a, M, N, 16, half, row_major>>(x, y);
  spill<fragment<matrix_b, M, N, 16, half, row_major>>(x, y);
  spill<fragment<accumulator, M, N, 16, float>>(wide, y, mem_row_major);
}

KERNEL wmma_elements(const half* x, const float* wide, half* y) {
  spill_shape<16, 16>(x, wide, y);
  spill_shape<8, 32>(x, wide, y);
  spill_shape<32, 8>(x, wide, y);
}
