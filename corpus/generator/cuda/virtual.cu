// Virtual functions and a table of strings: indirect calls, and addresses in initialisers.
#include "plain.cuh"

struct Shape {
  __device__ virtual int area(int side) const = 0;
};

struct Square : Shape {
  __device__ int area(int side) const override { return side * side; }
};

struct Band : Shape {
  int width = 3;
  __device__ int area(int side) const override { return side * width; }
};

__device__ const char* names[] = {"square", "band"};

__device__ __noinline__ int measure(const Shape* shape, int side) { return shape->area(side); }

// Each area, plus the first letter of its shape's name.
KERNEL virtual_calls(const int* x, int* y) {
  Square square;
  Band band;
  bool is_band = threadIdx.x % 3 != 0;
  const Shape* shape = is_band ? static_cast<const Shape*>(&band) : &square;
  y[threadIdx.x] = measure(shape, x[threadIdx.x]) + names[is_band][0];
}
