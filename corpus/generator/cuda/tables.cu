// Pointers and tensor maps in a structure, and in a table that it points to.
#include "common.cuh"

struct Group {
  TensorMap input;
  int* output;
};

struct Params {
  int scale;
  const Group* groups;
  TensorMap bias;
};

KERNEL grouped_scale(const __grid_constant__ Params params) {
  __shared__ alignas(128) int input[128], bias[128];
  __shared__ u64 loaded;
  block_barrier_init(&loaded, 1);
  if (threadIdx.x == 0) {
    const TensorMap& map = params.groups[blockIdx.x].input;
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
    arrive_expect(&loaded, sizeof input + sizeof bias);
    tensor_load(input, map, 0, 0, &loaded);
    tensor_load(bias, params.bias, 0, 0, &loaded);
  }
  wait(&loaded, 0);
  int* output = params.groups[TWIN(groups_share_an_output) ? 0 : blockIdx.x].output;
  output[threadIdx.x] = params.scale * input[threadIdx.x] + bias[threadIdx.x];
}
