//! The reader's refusals and limits. The Python tests run what Mosaic GPU really emits.

use smalti_diag::{Code, Result, codes};
use smalti_gpu::{Options, Target};
use smalti_mosaic::{Imported, MAX_DEPTH, Module, compile};

const MODULE: &str = include_str!("modules/sum_rows.mlir");

fn import(text: &str) -> Result<Imported> {
    let options = Options { target: Target::Sm90a, allow_fallback: true };
    compile(&Module::read("k.mlir", text.as_bytes())?, None, options, &mut Default::default())
}

/// The code and the line of the refusal of the module with one change.
fn refusal(old: &str, new: &str) -> (Code, u32) {
    assert!(MODULE.contains(old), "{old}");
    let error = import(&MODULE.replacen(old, new, 1)).err().expect("it is refused");
    (error.code(), error.diagnostics()[0].span().expect("it has a place").line())
}

#[test]
fn the_host_function_gives_the_launch() {
    let Imported { output, writes, .. } = import(MODULE).unwrap();
    let shapes: Vec<_> = output.launch.buffers.iter().map(|it| &it.shape[..]).collect();
    assert_eq!(shapes, [&[128, 48][..], &[128]]);
    assert_eq!((output.launch.block, writes), ([128, 1, 1], vec![false, true]));
    assert!(!output.ptx.contains("promise"), "the ranges prove every bound");
}

#[test]
fn a_bound_that_isnt_proved_is_promised() {
    let ptx = import(&MODULE.replace("value = 48", "value = 49")).unwrap().output.ptx;
    assert!(ptx.contains("< 48: index {} leaves axis 1 of a `memref<128x48xf32>`"), "{ptx}");
}

#[test]
fn refusals_have_the_line() {
    assert_eq!(refusal("arith.addf", "arith.mystery"), (codes::UNSUPPORTED_MLIR, 20));
    assert_eq!(refusal("(%so_far, %element)", "(%so_far, %other)"), (codes::BAD_MLIR, 20));
    assert_eq!(refusal("(%so_far, %element)", "(%so_far, %x)"), (codes::UNSUPPORTED_MLIR, 20));
    assert_eq!(refusal("\"arith.addf\"(", "arith.addf "), (codes::BAD_MLIR, 20));
    assert_eq!(refusal("\"scf.yield\"", "^bb1: \"scf.yield\""), (codes::UNSUPPORTED_MLIR, 21));
    let deep = format!("value = {}", "[".repeat(MAX_DEPTH));
    assert_eq!(refusal("value = ", &deep), (codes::MLIR_LIMIT, 5));
}

#[test]
fn a_module_that_is_cut_short_is_refused() {
    for length in 0..MODULE.trim_end().len() {
        assert!(import(&MODULE[..length]).is_err(), "{length}");
    }
}
