//! The GPU's path, against the stand-in driver. No GPU is involved.

use crate::support::Sandbox;

fn with_driver() -> Sandbox {
    Sandbox::new().with("SMALTI_CUDA_DRIVER", smalti_cuda_standin::library_path())
}

#[test]
fn auto_takes_the_gpu_and_sizes_the_grid_for_it() {
    let sandbox = with_driver().with("SMALTI_STANDIN_MULTIPROCESSORS", "3");
    sandbox.smalti("run matmul").expect(0, &["3 blocks", "stand-in", "matches the reference"]);
    assert_eq!(
        sandbox.smalti("run matmul --in a=f16:9x9 --json").expect(0, &[]).json()["device"],
        "gpu"
    );
    sandbox.smalti("run matmul --in a=f16:9x9 --device sim").expect(0, &["ran on the simulator"]);
    sandbox.smalti("run matmul --in a=f16:9x9 --pedantic").expect(0, &["ran on the simulator"]);
}

#[test]
fn selftest_compares_the_gpu_with_the_simulator() {
    let json = with_driver().smalti("selftest --json").expect(0, &[]).json();
    let results = json["results"].as_array().unwrap();
    assert!(results.len() > smalti_examples::EXAMPLES.len());
    assert!(
        results.iter().all(|row| row["gpu_ok"] == true && row["differing_elements"] == 0),
        "{json}"
    );
}

#[test]
fn selftest_fails_when_the_gpu_does() {
    with_driver()
        .with("SMALTI_STANDIN_FAIL", "cuLaunchKernel=719")
        .smalti("selftest")
        .expect(1, &["FAILED E0808", "0 passed"]);
}

#[test]
fn an_older_gpu_is_named_and_passed_over() {
    let sandbox = with_driver().with("SMALTI_STANDIN_CAPABILITY", "7.5");
    sandbox.smalti("run matmul --in a=f16:9x9").expect(0, &["ran on the simulator", "sm_75"]);
    sandbox.smalti("run matmul --device gpu").expect(2, &["E0008", "--device sim"]);
}

#[test]
fn a_broken_driver_is_named_and_passed_over() {
    let sandbox = with_driver().with("SMALTI_STANDIN_FAIL", "cuInit=803");
    sandbox
        .smalti("run matmul --in a=f16:9x9")
        .expect(0, &["ran on the simulator", "no GPU that can be used"]);
    sandbox.smalti("run matmul --device gpu").expect(2, &["E0802", "reboot"]);
}
