"""Every case: each module pairs kernels with inputs, NumPy's answers and faulty twins."""

from ..case import Case
from . import (
    arithmetic,
    blackwell,
    convolution,
    cooperative,
    copies,
    cuda_async,
    cuda_threads,
    hopper,
    intrinsics,
    matmul,
    narrow_products,
    printing,
    reductions,
    rows,
    scaled,
    sparse_tcgen05,
    sparse_warps,
    tensor_maps,
    witnesses,
    wmma,
)


def all_cases() -> list[Case]:
    modules = [hopper, blackwell, matmul, copies, rows, cuda_threads, cuda_async, arithmetic]
    modules += [narrow_products, reductions, printing]
    modules += [wmma, scaled, sparse_warps, sparse_tcgen05]
    modules += [tensor_maps, convolution, cooperative]
    modules += [witnesses, intrinsics]
    return [case for module in modules for case in module.cases()]
