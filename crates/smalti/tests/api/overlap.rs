//! `load_overlapped`: reading one accumulator while MMAs into others run.

use crate::checked::parse;
use crate::support::{agree, compile, simulate};
use rayon::prelude::*;
use smalti::{DType, Target, Tensor};

/// Three accumulators, each with a factor of its own in `%s`, and rows of `y` to show them in.
fn kernel(body: &str) -> String {
    format!(
        "kernel k(in x: f16[3, 64, 16], in flags: bool[2], zeroed y: f32[64, 64]) {{
           %s = smem f16[3, 64, 16]
           %all = load %x
           store %s, %all
           commit_smem
           %flag0 = load %flags[0]
           %flag1 = load %flags[1]
           %flipped = transpose %s[2] [1, 0]
           %sum0 = accumulator f32[64, 64]
           %sum1 = accumulator f32[64, 64]
           %sum2 = accumulator f32[64, 64]
           {body}
         }}"
    )
}

fn inputs(flags: [bool; 2]) -> [Tensor; 2] {
    let small: Vec<_> = (0..3 * 64 * 16).map(|at| f64::from(at * 7 % 5 - 2)).collect();
    [
        Tensor::from_f64(DType::F16, &[3, 64, 16], &small).unwrap(),
        Tensor::from_f64(DType::Bool, &[2], &flags.map(f64::from)).unwrap(),
    ]
}

fn mma(sum: usize) -> String {
    format!("mma %sum{sum}, %s[{sum}], %flipped\n")
}

fn show(load: &str, sum: usize) -> String {
    format!(
        "scope {{\n%new = {load} %sum{sum}\n%old = load %y\n%both = add %old, %new\nstore %y, %both\n}}\n"
    )
}

#[test]
fn it_leaves_later_mmas_running() {
    for (sum, pending) in [(0, 2), (1, 1), (2, 0)] {
        let body = mma(0) + &mma(1) + &mma(2) + &show("load_overlapped", sum);
        let compiled = compile(&parse(&kernel(&body)));
        let (_, first_wait) = compiled.ptx().split_once("wgmma.wait_group.sync.aligned ").unwrap();
        assert!(first_wait.starts_with(&format!("{pending};")), "{sum}: {first_wait}");
        agree(&compiled, &inputs([true; 2])).unwrap();
    }
}

#[test]
fn it_frees_the_operands_of_earlier_mmas_alone() {
    let run = |load: &str, overwritten: usize| {
        let body = mma(0) + &mma(1) + &show(load, 0) + &format!("store %s[{overwritten}], 0");
        let (kernel, [x, flags]) = (parse(&kernel(&body)), inputs([true; 2]));
        let evaluated = kernel.evaluate(&[&x, &flags]).map_err(|error| error.to_string());
        (evaluated, simulate(&compile(&kernel), &[x, flags], 0))
    };
    for (load, overwritten) in [("load", 1), ("load_overlapped", 0)] {
        let (evaluated, simulated) = run(load, overwritten);
        assert_eq!(evaluated.unwrap()[0].bytes(), simulated.unwrap()[0].bytes());
    }
    let (evaluated, simulated) = run("load_overlapped", 1);
    assert!(evaluated.unwrap_err().contains("E0506"));
    assert!(simulated.unwrap_err().contains("E0701"));
}

/// The compiler's wait must suit both paths, so on one it finishes more than the language says.
#[test]
fn a_regions_end_still_waits_after_a_tighter_wait() {
    let body = format!(
        "scope {{
           %own = accumulator f32[64, 64]
           {}mma %own, %s[0], %flipped
           if %flag0 {{\n{}}}
           {}{}
         }}
         store %s[1], 0",
        mma(0),
        mma(0),
        show("load_overlapped", 0),
        mma(1),
    );
    agree(&compile(&parse(&kernel(&body))), &inputs([false; 2])).unwrap();
}

fn random_steps(rng: &mut fastrand::Rng, depth: usize) -> String {
    let step = |_| match rng.u32(..if depth < 2 { 9 } else { 7 }) {
        0..=3 => mma(rng.usize(..3)),
        4..=6 => show("load_overlapped", rng.usize(..3)),
        7 => format!("for %i{depth} = 0 to 2 {{\n{}}}\n", random_steps(rng, depth + 1)),
        _ => {
            let [then, otherwise] = [(); 2].map(|()| random_steps(rng, depth + 1));
            format!("if %flag{} {{\n{then}}} else {{\n{otherwise}}}\n", rng.usize(..2))
        }
    };
    (0..5 - depth * 3 / 2).map(step).collect()
}

/// The simulator reports a read of an accumulator whose wait was too loose on the path that ran.
#[test]
fn its_wait_is_enough_on_every_path() {
    (0..60).into_par_iter().for_each(|seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text = kernel(&random_steps(&mut rng, 0));
        for target in [Target::Sm90a, Target::Sm80] {
            let compiled = parse(&text).compile(target).unwrap();
            agree(&compiled, &inputs([rng.bool(), rng.bool()]))
                .unwrap_or_else(|why| panic!("{target}: {why}\n{text}"));
        }
    });
}
