use crate::support::Sandbox;
use serde_json::json;

const GATHER: &str = "gather --target tpu_v5e --in x=f32:4x2x8x128";

#[test]
fn a_run_says_that_it_was_on_the_evaluator() {
    let parts = [
        "compiled for tpu_v5e",
        "a chain of selects",
        "legalised IR, not a TPU",
        "matches the reference",
    ];
    Sandbox::new().smalti(&format!("run {GATHER}")).expect(0, &parts);
}

#[test]
fn compiling_writes_mosaic_text_and_lists_the_operands() {
    let sandbox = Sandbox::new();
    let json = sandbox
        .smalti("compile rmsnorm --target tpu_7x --in x=f16:8x256 -o out --json")
        .expect(0, &[])
        .json();
    assert_eq!(json["operands"][1], json!({"parameter": "w", "dtype": "i16", "shape": [1, 256]}));
    let text = String::from_utf8(sandbox.read("out/kernel.mlir")).unwrap();
    assert!(
        text.starts_with("// operands: x: i16[8, 256], w: i16[1, 256] -> y: i16[8, 256]\nmodule")
    );
    sandbox
        .smalti("print matmul --target tpu_v6e --set tile_k=128")
        .expect(0, &["bf16", "steps [4]"]);
}

#[test]
fn what_means_nothing_on_the_target_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.smalti(&format!("run {GATHER} --no-fallback")).expect(1, &["E0406", "axis 0"]);
    sandbox.smalti(&format!("run {GATHER} --device sim")).expect(2, &["only on the evaluator"]);
    sandbox.smalti("run matmul --target tpu_v5p --set stages=2").expect(2, &["nothing on a TPU"]);
    sandbox.smalti("run matmul --target tpu_v5p --set tile_n=100").expect(2, &["multiple of 128"]);
    sandbox.smalti("run matmul --target v6e").expect(2, &["use tpu_v6e"]);
    sandbox.smalti("selftest --target tpu_v6e").expect(2, &["needs a GPU"]);
}

#[test]
fn either_kind_of_target_prints_a_kernel_after_a_stage() {
    let sandbox = Sandbox::new();
    sandbox.smalti(&format!("print {GATHER} --after mosaic")).expect(0, &["func.func"]);
    sandbox.smalti("print matmul --target sm_90a --after hoist").expect(0, &["loop {", "wgmma"]);
    sandbox.smalti(&format!("print {GATHER} --after hoist")).expect(2, &["no stage", "arithmetic"]);
}
