// In place of common.cuh, for kernels with no inline PTX of ours. Only those are outside witnesses
// of the instructions that they compile to.
#pragma once

#define KERNEL extern "C" __global__ void
