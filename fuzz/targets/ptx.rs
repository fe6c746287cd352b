//! PTX, through the simulator's parser and decoder.

#![no_main]

use smalti_diag::Source;
use smalti_fuzz::accepted;
use smalti_sim::Module;

libfuzzer_sys::fuzz_target!(|text: &str| {
    accepted(Module::parse(&Source::new("kernel.ptx", text.to_owned())));
});
