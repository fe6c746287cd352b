//! Mosaic GPU's MLIR, as text or bytecode, through the reader and the importer.

#![no_main]

use smalti_fuzz::accepted;
use smalti_gpu::{Options, Target};
use smalti_mosaic::{Module, compile};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(module) = accepted(Module::read("kernel.mlir", bytes)) else { return };
    // The first takes every fallback.
    for target in [Target::Sm80, Target::Sm90a] {
        let options = Options { target, allow_fallback: true };
        accepted(compile(&module, None, options, &mut Default::default()));
    }
});
