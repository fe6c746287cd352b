//! The handler, on call frames that the tests construct. `python/tests` runs it under XLA itself.

#![allow(unsafe_code)]

mod cuda;
mod graphs;
mod xla;

use smalti::{DType, Kernel, Target};
use smalti_xla::{Description, handle_on_cpu};
use xla::{Array, Call};

/// `y = x * s`, and `s += 1`.
fn scale() -> String {
    let text = "kernel scale(in x: f32[8], out y: f32[8], inout s: f32[8]) {
        %a = load %x
        %b = load %s
        %c = mul %a, %b
        store %y, %c
        %d = add %b, 1.0
        store %s, %d
    }";
    let kernel = Kernel::parse("scale.smalti", text).unwrap();
    Description::new(&kernel.compile(Target::Sm90a).unwrap()).to_json()
}

fn call_of_scale([x, y, s]: [u64; 3]) -> Call {
    let [x, y, s] = [x, y, s].map(|address| Array { dtype: DType::F32, shape: vec![8], address });
    Call {
        description: scale(),
        digest: None,
        operands: vec![x, s.clone()],
        results: vec![y, s],
        stream: std::ptr::null_mut(),
        ordinal: 0,
    }
}

fn eight(value: f32) -> Vec<u8> {
    value.to_le_bytes().repeat(8)
}

#[test]
fn the_cpu_platform_takes_buffers_at_any_address() {
    let mut memory = [vec![0], eight(2.0), eight(0.0), eight(3.0)].concat();
    let start = memory.as_mut_ptr() as u64;
    // SAFETY: the three arrays are in `memory`.
    unsafe { call_of_scale([1, 33, 65].map(|offset| start + offset)).run(handle_on_cpu) }.unwrap();
    assert_eq!(memory, [vec![0], eight(2.0), eight(6.0), eight(4.0)].concat());
}

/// Version 0.1.0 saved its executables so, and a front end that makes PTX itself has no more.
#[test]
fn a_kernel_runs_from_its_ptx_and_launch_alone() {
    let mut memory = [eight(2.0), eight(0.0), eight(3.0)].concat();
    let start = memory.as_mut_ptr() as u64;
    let mut call = call_of_scale([0, 32, 64].map(|offset| start + offset));
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(&call.description).unwrap();
    let kept = ["ptx", "launch", "roles", "multiprocessors", "checks", "sources"];
    fields.retain(|key, _| kept.contains(&key.as_str()));
    call.description = serde_json::to_string(&fields).unwrap();
    // SAFETY: the three arrays are in `memory`.
    unsafe { call.run(handle_on_cpu) }.unwrap();
    assert_eq!(memory, [eight(2.0), eight(6.0), eight(4.0)].concat());
}

#[test]
fn a_call_that_does_not_fit_its_kernel_is_refused() {
    let mut memory = [0_u8; 96];
    let start = memory.as_mut_ptr() as u64;
    let refusal = |change: fn(&mut Call)| {
        let mut call = call_of_scale([0, 32, 64].map(|offset| start + offset));
        change(&mut call);
        // SAFETY: the arrays are in `memory`.
        unsafe { call.run(handle_on_cpu) }.unwrap_err()
    };
    assert!(refusal(|call| call.results[0].shape = vec![4]).contains("`y` must be f32[8]"));
    assert!(refusal(|call| call.operands[0].dtype = DType::I8).contains("`x` must be f32[8]"));
    assert!(refusal(|call| _ = call.operands.pop()).contains("needs 2 arrays as operands"));
    assert!(refusal(|call| call.description.truncate(99)).contains("can't be read"));
}
