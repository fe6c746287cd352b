//! The waits that Pallas implies after an MMA.

use smalti_diag::Source;
use smalti_ir::passes::wait_for_earlier_mmas;
use smalti_ir::{Kernel, text};

/// The names of the operations, after the pass, of a body that starts with an MMA.
fn after_an_mma(rest: &str) -> String {
    let text = format!(
        "kernel k() {{
          %a = smem f16[64, 64]
          %free = barriers 2
          %sum = accumulator f32[64, 64]
          %i = block_index 0
          mma %sum, %a, %a
          {}
        }}",
        rest.replace(';', "\n")
    );
    let mut kernel = Kernel::clone(&text::parse(&Source::new("k.smalti", text)).unwrap());
    wait_for_earlier_mmas(&mut kernel);
    let names: Vec<_> = kernel.walk().skip(5).map(|inst| kernel.op(inst).name()).collect();
    names.join(" ")
}

#[test]
fn a_run_of_mmas_shares_one_wait_before_the_next_effect() {
    let rest = "mma %sum, %a, %a; %slot = rem %i, 2; arrive %free[%slot]; arrive %free[0]";
    assert_eq!(after_an_mma(rest), "mma rem slice wait_mma arrive slice arrive");
}

#[test]
fn no_wait_crosses_the_edge_of_a_region() {
    let rest = "for %k = 0 to 4 {; mma %sum, %a, %a; }; commit_smem";
    assert_eq!(after_an_mma(rest), "wait_mma for mma wait_mma commit_smem");
}

#[test]
fn only_a_wait_that_is_as_strict_takes_its_place() {
    assert_eq!(after_an_mma("wait_mma 1; commit_smem"), "wait_mma commit_smem");
    assert_eq!(after_an_mma("%x = load %sum; commit_smem"), "load commit_smem");
    assert_eq!(after_an_mma("wait_mma 2; commit_smem"), "wait_mma wait_mma commit_smem");
    assert_eq!(after_an_mma("%x = load %a"), "wait_mma load");
}
