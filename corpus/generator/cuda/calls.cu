// Functions that are not inlined, called from divergent code.
#include "common.cuh"

struct Division {
  u32 quotient, remainder;
};

__device__ __noinline__ Division divide(u32 a, u32 b) { return {a / b, a % b}; }

__device__ __noinline__ void reduce(u32* a, u32 b) {
  while (b != 0) {
    u32 remainder = divide(*a, b).remainder;
    *a = b;
    b = remainder;
  }
}

// Each `x` divided by its greatest common divisor with 360.
KERNEL calls(const u32* x, u32* y) {
  u32 value = x[threadIdx.x];
  u32 divisor = value;
  reduce(&divisor, 360);
  y[threadIdx.x] = divisor > 1 ? divide(value, divisor).quotient : value;
}
