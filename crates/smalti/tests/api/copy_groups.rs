//! Groups of copies out, and what a wait covers.

use crate::checked::{assert_refusal, assert_same, outputs_on, parse};
use crate::support::{compile, counting, run, simulate};
use smalti::{CopyOutOptions, DType, Kernel, Target};

/// `A`, `B` and `C` copy a row each. `a` and `b` overwrite the source of theirs, and `?` reads A's target.
fn kernel(steps: &str, columns: usize) -> String {
    let step = |step: &str| match step.split_at(1) {
        (name @ ("A" | "B" | "C"), options) => {
            let row = "ABC".find(name).unwrap();
            format!("copy_out %s[{row}], %y[{row}]{options}")
        }
        (name @ ("a" | "b"), "") => format!("store %s[{}], -1 // here", "ab".find(name).unwrap()),
        ("?", "") => "%seen = load %y[0] // here\nstore %s[0], %seen".to_owned(),
        _ => step.to_owned(),
    };
    format!(
        "kernel k(in x: i32[3, {columns}], out y: i32[3, {columns}]) {{
           %s = smem i32[3, {columns}]
           %all = load %x
           store %s, %all
           commit_smem
           {}
         }}",
        steps.split("; ").map(step).collect::<Vec<_>>().join("\n")
    )
}

#[test]
fn a_wait_covers_all_but_the_latest_closed_groups() {
    for steps in [
        "A deferred; B deferred; commit_copies; C; wait_copy_out_reads 1; a; b",
        "A deferred; B; C deferred; wait_copy_out 0; ?; b",
        "A deferred; B deferred; C if false; C; wait_copy_out_reads 1; a; b",
        "A; commit_copies; commit_copies; wait_copy_out 2; ?; B deferred; C deferred",
        "A deferred; B deferred; C deferred",
    ] {
        // Rows of 33 need the fallback.
        for columns in [32, 33] {
            let (kernel, x) =
                (parse(&kernel(steps, columns)), [counting(DType::I32, &[3, columns])]);
            for target in [Target::Sm80, Target::Sm90a, Target::Sm120a] {
                assert_same(&outputs_on(target, &kernel, &x)[0], &x[0].to_f64(), &kernel);
            }
        }
    }
}

#[test]
fn no_wait_covers_the_open_group_or_the_latest() {
    for (steps, help) in [
        ("A deferred; wait_copy_out 0; a", "close its group"),
        ("A; B deferred; wait_copy_out_reads 0; b", "close its group"),
        ("A deferred; B; wait_copy_out_reads 1; a", "help: finish the copy"),
        ("A; B deferred; C if false deferred; wait_copy_out 1; ?", "help: finish the copy"),
    ] {
        let (text, x) = (kernel(steps, 32), [counting(DType::I32, &[3, 32])]);
        let kernel = parse(&text);
        assert_refusal(&kernel.evaluate(&[&x[0]]).unwrap_err(), &text, "E0506", &[help]);
        let fault = simulate(&compile(&kernel), &x, 0).unwrap_err();
        assert!(fault.contains("error[E07"), "{fault}");
    }
}

#[test]
fn each_warp_has_groups_of_its_own() {
    for closes in [true, false] {
        let kernel = Kernel::build("warps", |k| {
            let (y, rows) = (k.output::<i32>("y", [8, 32]), k.smem::<i32>([8, 32]));
            rows.store(k.input::<i32>("x", [8, 32]).load());
            k.commit_smem();
            k.warp_map(|warp| {
                for row in [warp, warp + 4] {
                    k.copy_out_with(rows.at(row), y.at(row), CopyOutOptions::new().deferred());
                }
                if closes {
                    k.commit_copies();
                }
            });
            if closes {
                k.wait_copy_out_reads(0);
                rows.store(0);
            }
        });
        let x = [counting(DType::I32, &[8, 32])];
        assert_eq!(run(&kernel.unwrap(), &x), x[0].to_f64());
    }
}
