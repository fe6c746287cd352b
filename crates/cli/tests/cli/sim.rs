//! `smalti sim` on other compilers' PTX. The simulator's own tests run the whole corpus.

use crate::support::{Outcome, Sandbox, repository};

fn sample(name: &str, flags: &str) -> Outcome {
    let folder = format!("$REPO/corpus/samples/{name}");
    Sandbox::new().smalti(&format!("sim {folder}/kernel.ptx --launch {folder}/launch.json {flags}"))
}

#[test]
fn tritons_hopper_kernels_give_their_expected_results() {
    for name in [
        "matmul_tma_at_sm90",
        "matmul_tma_sw128_sm90",
        "matmul_tma_sw32_sm90",
        "gluon_specialized_sm90",
    ] {
        sample(name, "--schedules 2")
            .expect(0, &["no faults in 2 schedules", "matches what is expected"]);
    }
}

#[test]
fn each_kind_of_mma_gives_its_expected_result_with_hardware_numerics() {
    for name in ["matmul_mma_sm80", "matmul_tma_sw128_sm90", "gluon_tcgen05_sm100"] {
        sample(name, "--numerics hardware").expect(0, &["matches what is expected"]);
    }
    sample("matmul_mma_sm80", "--numerics exact").expect(2, &["fma, hardware"]);
}

#[test]
fn a_fault_has_its_kind_in_json() {
    for (name, kind) in
        [("fault_expect_tx_too_large", "deadlock"), ("fault_read_before_wait", "race")]
    {
        assert_eq!(sample(name, "--json").expect(1, &[]).json()["diagnostics"][0]["kind"], kind);
    }
}

#[test]
fn pedantic_warnings_do_not_fail_the_run() {
    let json = sample("matmul_tma_sw32_sm90", "--pedantic --json").expect(0, &[]).json();
    assert!(json["ok"] == true && json["diagnostics"][0]["severity"] == "warning", "{json}");
}

#[test]
fn the_step_limit_can_be_lowered() {
    sample("softmax_sm80", "--step-limit 10").expect(1, &["step"]);
}

#[test]
fn a_wrong_result_fails_and_is_still_saved() {
    let (sandbox, folder) = (Sandbox::new(), repository().join("corpus/samples/softmax_sm80"));
    for name in ["kernel.ptx", "launch.json", "x.npy"] {
        sandbox.write(name, std::fs::read(folder.join(name)).unwrap());
    }
    sandbox.write("expected_out.npy", sandbox.read("x.npy"));
    sandbox.smalti("sim kernel.ptx --launch launch.json --out-dir got").expect(1, &["E0001"]);
    assert!(sandbox.path("got/out.npy").exists());
}
