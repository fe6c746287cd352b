//! `smalti bench`, with no GPU and with the stand-ins for the driver and for cuBLAS.

use crate::support::{Outcome, Sandbox};
use serde_json::{Value, json};

/// No two sizes are equal, so that a mistake in cuBLAS's arguments can't cancel out.
const MATMUL: &str = "bench matmul --in a=f16:72x40 --in b=f16:40x136 --runs 2";

fn stand_in() -> Sandbox {
    let library = smalti_cuda_standin::library_path();
    let sandbox = Sandbox::new().with("SMALTI_CUDA_DRIVER", &library);
    sandbox.with("SMALTI_CUBLAS", library).with("SMALTI_STANDIN_L2", "65536")
}

/// The JSON of a command that broke none of the driver's rules, and gave no time.
#[track_caller]
fn untimed(outcome: Outcome) -> Value {
    assert!(
        !outcome.text.contains("broken rule") && !outcome.text.contains("median"),
        "{}",
        outcome.text
    );
    let json = outcome.expect(0, &[]).json();
    assert_eq!(
        [&json["measured"], &json["time"], &json["relative_speed"]],
        [&json!(false), &Value::Null, &Value::Null]
    );
    json
}

#[test]
fn without_a_gpu_nothing_is_timed() {
    let outcome = Sandbox::new().smalti("bench matmul").expect(2, &["E0801", "nothing was timed"]);
    assert_eq!(outcome.stdout(), "");
    let json = Sandbox::new().smalti("bench softmax --json").json();
    assert_eq!(
        (&json["ok"], &json["measured"], json.get("time")),
        (&json!(false), &json!(false), None)
    );
    stand_in().smalti("bench matmul --target tpu_v6e").expect(2, &["E0004", "a TPU"]);
    stand_in().smalti("bench matmul --target sm_100a").expect(2, &["E0008", "nothing was timed"]);
}

#[test]
fn cublas_computes_the_same_product() {
    for dtype in ["f16", "bf16"] {
        let json = untimed(stand_in().smalti(&format!("{} --json", MATMUL.replace("f16", dtype))));
        assert_eq!(json["baseline"], json!({"name": "cublas", "time": null}), "{json}");
        // A set has 36,224 bytes, and together they hold twice as much as L2.
        assert_eq!((&json["sets"], json["max_abs_error"].is_number()), (&json!(4), true));
    }
    let text = stand_in().smalti(MATMUL).expect(0, &["cuBLAS", "nothing was measured"]).text;
    assert!(!text.contains("µs") && !text.contains("/s"), "{text}");
}

#[test]
fn cublas_takes_transposed_operands_and_batches() {
    for batch in ["", "2x3x"] {
        for (a, b) in [("40x24", "40x56"), ("24x40", "56x40"), ("40x24", "56x40")] {
            let (turns_a, turns_b) = (a == "40x24", b == "56x40");
            let json = untimed(stand_in().smalti(&format!(
                "bench matmul --in a=bf16:{batch}{a} --in b=bf16:{batch}{b} --runs 1 --json \
                 --set transpose_a={turns_a} --set transpose_b={turns_b}"
            )));
            // It is the baseline only if its result passes the kernel's own check.
            assert_eq!(json["baseline"]["name"], "cublas", "{json}");
        }
    }
}

#[test]
fn a_copy_takes_the_place_of_a_missing_or_failing_cublas() {
    let cases = [
        ("SMALTI_CUBLAS", "", "wasn't found"),
        ("SMALTI_STANDIN_FAIL", "cublasCreate_v2=1", "status 1"),
        ("SMALTI_STANDIN_FAIL", "cublasGemmEx=8", "status 8"),
        // It says that all is well, and writes nothing.
        ("SMALTI_STANDIN_FAIL", "cublasGemmEx=0", "differs from the reference"),
    ];
    for (name, value, why) in cases {
        let json = untimed(stand_in().with(name, value).smalti(&format!("{MATMUL} --json")));
        assert_eq!(json["baseline"]["name"], "copy");
        assert!(json["why_no_cublas"].as_str().unwrap().contains(why), "{json}");
    }
}

#[test]
fn the_context_the_module_and_each_tensor_map_are_made_once() {
    let sandbox = stand_in().with("SMALTI_STANDIN_LOG", "calls");
    let counts = |runs: &str| {
        sandbox.write("calls", "");
        untimed(sandbox.smalti(&format!("{} --json", MATMUL.replace("--runs 2", runs))));
        let calls = String::from_utf8(sandbox.read("calls")).unwrap();
        ["cuDevicePrimaryCtxRetain", "cuModuleLoadDataEx", "cuTensorMapEncodeTiled"]
            .map(|function| calls.lines().filter(|call| *call == function).count())
    };
    // Three maps, for the check's arrays and for each of four sets.
    assert_eq!([counts("--runs 4"), counts("--runs 12")], [[1, 1, 3 * 5]; 2]);
}

#[cfg(target_os = "linux")]
#[test]
fn pips_cublas_is_found_through_an_active_venv_or_the_path() {
    let sandbox = || stand_in().with("SMALTI_CUBLAS", "").with("VIRTUAL_ENV", "").with("PATH", "");
    let home = sandbox();
    let install = |wheel: &str| {
        home.python(&format!(
            "import glob, pathlib, venv
venv.create('venv', clear=True, symlinks=True)
library = pathlib.Path(*glob.glob('venv/lib/python*/site-packages'), '{wheel}')
library.parent.mkdir(parents=True)
library.symlink_to({:?})",
            smalti_cuda_standin::library_path()
        ));
    };
    let baseline = |sandbox: Sandbox| {
        untimed(sandbox.smalti(&format!("{MATMUL} --json")))["baseline"]["name"].clone()
    };
    let active = || sandbox().with("VIRTUAL_ENV", home.path("venv"));

    install("nvidia/cu13/lib/libcublas.so.13");
    assert_eq!(baseline(sandbox()), "copy");
    assert_eq!(baseline(active()), "cublas");
    assert_eq!(baseline(sandbox().with("PATH", home.path("venv/bin"))), "cublas");
    // It needs a driver of its own release, or a later one.
    assert_eq!(baseline(active().with("SMALTI_STANDIN_VERSION", "12.8")), "copy");
    install("nvidia/cublas/lib/libcublas.so.12");
    assert_eq!(baseline(active().with("SMALTI_STANDIN_VERSION", "12.8")), "cublas");
}

#[test]
fn a_wrong_result_is_never_timed() {
    let idle = stand_in().with("SMALTI_STANDIN_FAIL", "cuLaunchKernel=0");
    let json = idle.smalti("bench softmax --in x=f32:4x64 --json").expect(1, &["E0001"]).json();
    assert_eq!((&json["measured"], json.get("runs")), (&json!(false), None));
}

#[test]
fn every_run_starts_from_the_same_arrays() {
    let sandbox = stand_in().with("SMALTI_STANDIN_L2", "16");
    sandbox.write(
        "k.smalti",
        "smalti 1
        kernel k(inout x: f32[128], zeroed count: i32[1]) {
          %v = load %x
          %first = load %x[0]
          %twice = add %v, %v
          store %x, %twice
          %old = load %count[0]
          print \"count {} {}\", %old, %first
          %new = add %old, 1
          store %count[0], %new
        }",
    );
    let text = sandbox.smalti("bench k.smalti --runs 12").expect(0, &["a copy", "2 sets"]).text;
    let counts: Vec<_> = text.lines().filter(|line| line.starts_with("count ")).collect();
    // The check, the first run, and two batches that each start with a run that isn't timed.
    assert_eq!(counts, [counts[0]; 1 + 1 + 11 + 3], "{text}");
    assert!(counts[0].starts_with("count 0 "));
}

#[test]
fn a_sweep_keeps_given_settings_and_names_no_best_without_times() {
    let flags = "--runs=1 --sweep --set tile_k=32 --set group=8 --json";
    let json = untimed(stand_in().smalti(&MATMUL.replace("--runs 2", flags)));
    let [tried, skipped] = ["tried", "skipped"].map(|key| json["sweep"][key].as_array().unwrap());
    assert!(tried.len() >= 4 && !skipped.is_empty(), "{json}");
    assert!(tried.iter().all(|it| it["settings"]["tile_k"] == "32" && it["time"].is_null()));
    assert!(
        tried.iter().any(|it| it["settings"]["tile_n"] == "256") && json["sweep"]["best"].is_null()
    );
    stand_in().smalti("bench softmax --sweep").expect(2, &["E0006", "no configurations"]);
}
