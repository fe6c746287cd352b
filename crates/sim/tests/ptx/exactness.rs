use crate::kernel::kernel;
use smalti_sim::{Inexact, Numerics};
use smalti_tensor::DType;

#[test]
fn only_what_may_differ_on_a_gpu_is_inexact() {
    use Inexact::*;
    let product = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r2, %r3}, {%r4}, {%r0, %r1};";
    let integers =
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r0, %r1}, {%r2}, {%r4}, {%r0, %r1};";
    let reduce =
        "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [tile];";
    let found = |body: &str, numerics, dtype| {
        let mut kernel = kernel(32, body);
        kernel.launch.buffers[0].dtype = dtype;
        let inexact = kernel.module().unwrap().inexact_opcodes(&kernel.launch, numerics).unwrap();
        Vec::from_iter(inexact.into_values())
    };
    let cases: &[(&str, &[Inexact])] = &[
        ("div.full.f32 %r0, %r1, %r2; div.rn.f32 %r0, %r1, %r2;", &[Approximation]),
        ("red.global.add.f32 [%y], %r0; red.global.add.u32 [%y], %r0;", &[FloatAtomic]),
        ("red.global.max.s32 [%y], %r0; atom.global.inc.u32 %r0, [%y], 9;", &[AtomicOrder]),
        ("mul.f32 %r0, %r1, %r2; add.f32 %r0, %r0, %r2;", &[Contraction]),
        ("mul.f32 %r0, %r1, %r2; add.rn.f32 %r0, %r0, %r2;", &[]),
        (product, &[]),
        (reduce, &[]),
    ];
    for &(body, want) in cases {
        assert_eq!(found(body, Numerics::Hardware, DType::U32), want, "{body}");
    }
    assert_eq!(found(product, Numerics::Fma, DType::U32), [TensorCore]);
    let sparse = "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16
        {%r0, %r1}, {%r2, %r3}, {%r4, %r5}, {%r0, %r1}, %r6, 0;";
    for (body, want) in [(product, Numerics::Hardware), (sparse, Numerics::Fma)] {
        let kernel = kernel(32, body);
        assert_eq!(kernel.module().unwrap().closest_numerics(&kernel.launch).unwrap(), want);
    }
    assert_eq!(found(integers, Numerics::Fma, DType::U32), []);
    assert_eq!(found(reduce, Numerics::Hardware, DType::F32), [FloatAtomic]);
}
