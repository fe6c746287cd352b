//! `--keep-going` and `--allow`.

use crate::support::{Outcome, Sandbox};

/// A race between lines 6 and 7, and a missing fence between lines 12 and 13.
const KERNEL: &str = "kernel stage(in x: f32[256], out y: f32[256]) {
  %staged = smem f32[256]
  %first = load %x
  store %staged, %first
  %landed = barrier
  copy_async %x, %staged, %landed
  %early = load %staged
  wait %landed
  store %y, %early
  %result = smem f32[256]
  %tile = load %staged
  store %result, %tile
  copy_out %result, %y
  wait_copy_out 0
}";
const BOTH: &str = "--allow E0701@k.smalti:7 --allow E0702@k.smalti:13";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("k.smalti", KERNEL);
    sandbox
}

/// The codes, and how many faults were allowed.
fn summary(outcome: Outcome) -> String {
    let json = outcome.json();
    let codes =
        json["diagnostics"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap());
    format!("{} {}", codes.collect::<Vec<_>>().join(" "), json["allowed"])
}

#[test]
fn json_has_every_fault_and_counts_the_allowed() {
    let sandbox = sandbox();
    sandbox.smalti("compile k.smalti -o .").expect(0, &[]);
    for command in ["run k.smalti", "sim kernel.ptx --launch launch.json"] {
        for (flags, status, expected) in [
            ("", 1, "E0701 0"),
            ("--keep-going", 1, "E0701 E0702 0"),
            ("--allow E0701@k.smalti:6 --allow E0701@j.smalti:6", 1, "E0702 E0790 E0791 1"),
            (BOTH, 0, "E0790 2"),
        ] {
            let outcome = sandbox.smalti(&format!("{command} --json {flags}")).expect(status, &[]);
            assert_eq!(summary(outcome), expected, "{command} {flags}");
        }
    }
}

#[test]
fn outputs_are_saved_only_if_every_fault_is_allowed() {
    let sandbox = sandbox();
    let run = |flags: &str| {
        sandbox.smalti(&format!("run k.smalti --out y=y.npy --report k.html {flags}"))
    };
    let page = || String::from_utf8(sandbox.read("k.html")).unwrap();
    run("--keep-going").expect(1, &[]);
    assert!(!sandbox.path("y.npy").exists());
    assert!(page().contains("error[E0701]") && page().contains("error[E0702]"));

    let text = run(BOTH).expect(0, &["2 allowed faults", "wrote y.npy"]).text;
    assert!(page().contains(">2 allowed faults<") && !text.contains("no faults"), "{text}");
}

#[test]
fn what_can_not_be_honoured_is_a_usage_error() {
    for (flags, text) in [
        ("--allow E0701", "CODE@FILE:LINE"),
        ("--allow E0710@k.smalti:6", "can go past"),
        ("--keep-going --device eval", "mean nothing on another device"),
        ("--allow E0701@k.smalti:5 --target tpu_v5e", "only on the evaluator"),
    ] {
        sandbox().smalti(&format!("run k.smalti {flags}")).expect(2, &["E0002", text]);
    }
}
