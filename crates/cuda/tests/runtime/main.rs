//! The runtime against the stand-in driver. Nothing here touches a physical GPU.

mod caches;
mod failures;
mod fields;
mod kernels;
mod streams;
mod tensor_maps;

use smalti_cuda::{Driver, Gpu};
use smalti_cuda_standin::Instance;
use smalti_diag::{Code, Result};
use smalti_launch::{Buffer, Launch, Param};
use smalti_tensor::DType;
use std::fmt::Debug;

/// Adds `step` to the `u32` of each block.
const ADD: &str = "
.version 7.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 data, .param .u32 step) .reqntid 1 {
    .reg .b32 %r<3>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [data];
    ld.param.u32 %r0, [step];
    mov.u32 %r1, %ctaid.x;
    mad.wide.u32 %rd1, %r1, 4, %rd0;
    ld.global.u32 %r2, [%rd1];
    add.u32 %r2, %r2, %r0;
    st.global.u32 [%rd1], %r2;
    ret;
}";

fn add(blocks: u32, step: i32) -> Launch {
    Launch {
        buffers: vec![Buffer {
            name: "data".into(),
            dtype: DType::U32,
            shape: vec![blocks as usize],
        }],
        params: vec![Param::Buffer { buffer: 0, offset: 0 }, Param::I32(step)],
        ..Launch::new("add", [blocks, 1, 1], [1, 1, 1])
    }
}

fn open(standin: &Instance) -> Result<Gpu> {
    Driver::load_from(standin.path())?.open(0)
}

/// Runs `test`, and checks that it broke no rule of the driver's and leaked nothing.
fn with_gpu(settings: &[(&str, &str)], test: impl FnOnce(Gpu, &Instance)) {
    let standin = Instance::new(settings);
    test(open(&standin).unwrap(), &standin);
    assert_eq!((standin.broken_rules(), standin.live_objects()), (vec![], 0));
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, code: Code, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), code, "{error}");
    assert!(
        error.diagnostics()[0].help().is_some() && error.to_string().contains(words),
        "{error}"
    );
}
