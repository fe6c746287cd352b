"""Kernels and tensors for the tests of `smalti.torch.call`."""

import torch

import smalti


def elementwise(name, operation):
    return f"""
    kernel {name}(in x: f32[4, 64], out y: f32[4, 64]) {{
      %v = load %x
      %w = {operation}
      store %y, %w
    }}
    """


NEGATE = smalti.Kernel.parse(elementwise("negate", "neg %v"))
SQUARE = smalti.Kernel.parse(elementwise("square", "mul %v, %v"))
ACCUMULATE = smalti.Kernel.parse("""
kernel accumulate(in x: i32[256], inout total: i32[256], zeroed count: i32[256]) {
  %v = load %x
  %old = load %total
  %new = add %old, %v
  store %total, %new
  atomic add %count, %v
}
""")


def whole(*shape, dtype=torch.bfloat16):
    """Sums of their products are exact."""
    return torch.randint(-2, 3, shape).to(dtype)
