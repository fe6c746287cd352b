// CUDA's conversions to and from ue8m0. They are instructions on sm_100a, and plain C++ on sm_80.
#include <cuda_fp8.h>

#include "common.cuh"

KERNEL convert_scales(const float2* x, const u32* halves, u16* y, u32* back) {
  int i = threadIdx.x;
  __nv_bfloat162_raw pair;
  pair.x = halves[i], pair.y = halves[i] >> 16;
  for (int mode = 0; mode < 4; ++mode) {
    auto limit = mode / 2 ? __NV_SATFINITE : __NV_NOSAT;
    auto rounding = mode % 2 ? cudaRoundPosInf : cudaRoundZero;
    y[mode * 128 + i] = __nv_cvt_float2_to_e8m0x2(x[i], limit, rounding);
    y[(4 + mode) * 128 + i] = __nv_cvt_bfloat162raw_to_e8m0x2(pair, limit, rounding);
  }
  pair = __nv_cvt_e8m0x2_to_bf162raw(2 * i | (2 * i + 1) << 8);
  back[i] = pair.x | pair.y << 16;
}
