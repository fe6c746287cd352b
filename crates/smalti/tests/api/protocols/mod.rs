//! Random race-free barrier protocols. Before Hopper the bytes are counted in software, and that must
//! give the same results and the same deadlocks. `SMALTI_PROTOCOLS=N` runs more of them.

mod plan;
mod text;

use crate::support::{counting, pedantic};
use plan::Protocol;
use rayon::prelude::*;
use smalti::{DType, Kernel, Kind, Target, Tensor};

const SCHEDULES: u64 = 4;

/// The output, or `None` for a deadlock.
fn outcome(result: smalti::Result<Vec<Tensor>>) -> Result<Option<Vec<f64>>, String> {
    match result {
        Ok(outputs) => Ok(Some(outputs[0].to_f64())),
        Err(error) if error.code().kind() == Kind::Deadlock => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}

fn check(protocol: &Protocol, text: &str) -> Result<(), String> {
    let kernel = Kernel::parse("protocol.smalti", text).map_err(|error| error.to_string())?;
    let (x, zero) = (counting(DType::U8, &[plan::INPUT_BYTES]), counting(DType::I32, &[]));
    let want = (!protocol.deadlocks).then(|| protocol.output(&x.to_f64()));
    let compare = |who: String, result| match outcome(result) {
        Ok(got) if got == want => Ok(()),
        Ok(None) => Err(format!("{who} deadlocks")),
        Ok(Some(_)) if protocol.deadlocks => Err(format!("{who} doesn't deadlock")),
        Ok(Some(_)) => Err(format!("{who} gives other values")),
        Err(error) => Err(format!("{who}: {error}")),
    };
    compare("the evaluator".into(), kernel.evaluate(&[&x, &zero]))?;
    for target in [Target::Sm80, Target::Sm90a] {
        let compiled = kernel.compile(target).map_err(|error| format!("{target}: {error}"))?;
        for seed in 0..SCHEDULES {
            let (who, run) =
                (format!("{target}, schedule {seed}"), pedantic(seed).run(&compiled, &[&x, &zero]));
            if let Some(warning) = run.as_ref().ok().and_then(|run| run.warnings.first()) {
                return Err(format!("{who}: {warning}"));
            }
            compare(who, run.map(|run| run.outputs))?;
        }
    }
    Ok(())
}

#[test]
fn ampere_and_hopper_agree_on_results_and_on_deadlocks() {
    let count = std::env::var("SMALTI_PROTOCOLS").map_or(150, |count| count.parse().unwrap());
    let protocols: Vec<_> = (0..count).map(Protocol::random).collect();
    let fails = |(seed, protocol): (usize, &Protocol)| {
        let text = protocol.text();
        check(protocol, &text).err().map(|failure| (seed, failure, text))
    };
    let failures: Vec<_> = protocols.par_iter().enumerate().filter_map(fails).collect();
    if let Some((seed, failure, text)) = failures.iter().min_by_key(|(_, _, text)| text.len()) {
        let seeds: Vec<_> = failures.iter().map(|(seed, ..)| seed).collect();
        panic!("protocols {seeds:?} fail. The shortest is {seed}:\n{text}\n{failure}");
    }

    let share = |holds: fn(&Protocol) -> bool| {
        protocols.iter().filter(|it| holds(it)).count() as f64 / count as f64
    };
    let deadlocks = share(|it| it.deadlocks);
    let (early, reused) =
        (share(Protocol::completes_early), share(Protocol::reuses_a_barrier_between_threads));
    println!("of {count}: {deadlocks:.2} deadlock, {early:.2} complete early, {reused:.2} reuse");
    assert!((0.15..0.5).contains(&deadlocks), "{deadlocks} of them deadlock");
    assert!(early > 0.2 && reused > 0.2, "the protocols have become too simple");
}
