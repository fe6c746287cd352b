// The instructions whose results the manual only bounds.
#include "common.cuh"

#define UNARY(opcode, to) asm(opcode ".f32 %0, %1;" : "=f"(to) : "f"(value))

KERNEL approximations(const float* x, float* y, float* rough) {
  float value = x[threadIdx.x];
  y += threadIdx.x;
  UNARY("ex2.approx.ftz", y[0]);
  UNARY("lg2.approx", y[128]);
  UNARY("sin.approx", y[256]);
  UNARY("cos.approx", y[384]);
  UNARY("rsqrt.approx", y[512]);
  UNARY("sqrt.approx", y[640]);
  UNARY("rcp.approx", y[768]);
  asm("div.approx.f32 %0, 0f40400000, %1;" : "=f"(y[896]) : "f"(value));
  asm("div.full.f32 %0, 0f40400000, %1;" : "=f"(y[1024]) : "f"(value));
  UNARY("tanh.approx", rough[threadIdx.x]);
}
