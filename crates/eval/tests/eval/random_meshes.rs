//! Random programs of signals, DMAs and waits, each judged again by trying all of its schedules.

use crate::{evaluate, parse_text};
use smalti_diag::codes;
use std::collections::HashSet;
use std::fmt::Write;

const DEVICES: usize = 3;
const SLOTS: usize = 3;
/// A DMA comes in so many pieces, and its semaphore counts each.
const PIECES: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Signal {
        to: usize,
    },
    WaitSignal,
    /// With `waits`, the sender waits at once until it has been sent, and otherwise at its end.
    Send {
        to: usize,
        slot: usize,
        semaphore: usize,
        waits: bool,
    },
    Receive {
        semaphore: usize,
    },
    Access {
        slot: usize,
        writes: bool,
    },
}

type Program = [Vec<Step>; DEVICES];

/// It follows one schedule, so it never deadlocks, and it leaves every semaphore at 0.
fn random_program(rng: &mut fastrand::Rng) -> Program {
    let (mut program, mut owed): (Program, Program) = Default::default();
    for _ in 0..rng.usize(6..22) {
        let (device, to) = (rng.usize(..DEVICES), rng.usize(..DEVICES));
        let (slot, semaphore) = (rng.usize(..SLOTS), rng.usize(..2));
        let (step, answer) = match rng.u8(..10) {
            0..5 if !owed[device].is_empty() => (owed[device].remove(0), None),
            0..2 | 5 | 6 => (Step::Signal { to }, Some(Step::WaitSignal)),
            2 | 7 => {
                let send = Step::Send { to, slot, semaphore, waits: rng.u8(..4) > 0 };
                (send, Some(Step::Receive { semaphore }))
            }
            _ => (Step::Access { slot, writes: rng.bool() }, None),
        };
        program[device].push(step);
        owed[to].extend(answer);
    }
    program.iter_mut().zip(owed).for_each(|(own, rest)| own.extend(rest));
    program
}

fn text_of(program: &Program) -> String {
    let mut text = format!(
        "kernel k(in x: i32[2], zeroed y: i32[{SLOTS}, 2]) devices {DEVICES} {{
        %me = device_index\n%s = semaphores []\n%in = dma_semaphores [2]\n%out = dma_semaphores [32]
        signal %s, 0 on device 0\n"
    );
    for (device, steps) in program.iter().enumerate() {
        let mut end = String::new();
        _ = writeln!(text, "%is{device} = eq %me, {device}\nif %is{device} {{");
        for (at, step) in steps.iter().enumerate() {
            text += &match *step {
                Step::Signal { to } => format!("signal %s, 1 on device {to}\n"),
                Step::WaitSignal => "wait_signal %s, 1\n".to_owned(),
                Step::Send { to, slot, semaphore, waits } => {
                    let mut lines = format!(
                        "dma %x, %y[{slot}], %in[{semaphore}] on device {to} sent %out[{at}]\n"
                    );
                    *(if waits { &mut lines } else { &mut end }) +=
                        &format!("wait_dma %x, %x, %out[{at}] sent\n");
                    lines
                }
                Step::Receive { semaphore } => {
                    format!("wait_dma %x, %x, %in[{semaphore}] on device 0\n")
                }
                Step::Access { slot, writes: true } => format!("store %y[{slot}], 1\n"),
                Step::Access { slot, .. } => format!("%v{at} = load %y[{slot}]\n"),
            };
        }
        text += &(end + "}\n");
    }
    text + "}"
}

/// Each device's next step, and for each of its steps that is a DMA, the pieces that have landed.
type State = ([usize; DEVICES], [Vec<u8>; DEVICES]);

/// Whether two uses of one slot, one of them a write, can be under way at once.
fn has_race(program: &Program) -> bool {
    let start: State = ([0; DEVICES], program.each_ref().map(|steps| vec![0; steps.len()]));
    let (mut seen, mut left) = (HashSet::new(), vec![start]);
    while let Some(state) = left.pop() {
        if !seen.insert(state.clone()) {
            continue;
        }
        let (next, landed) = &state;
        let done =
            || (0..DEVICES).flat_map(|it| (0..next[it]).map(move |at| (it, at, program[it][at])));
        let mut uses = Vec::new();
        for (device, at, step) in done().filter(|&(it, at, _)| landed[it][at] < PIECES) {
            let Step::Send { to, slot, semaphore, .. } = step else { continue };
            uses.push((to, slot, true));
            let is_ahead = |earlier: usize| {
                matches!(program[device][earlier], Step::Send { to: a, semaphore: b, waits: true, .. }
                    if (a, b) == (to, semaphore) && landed[device][earlier] < PIECES)
            };
            if !(0..at).any(is_ahead) {
                left.push(state.clone());
                left.last_mut().unwrap().1[device][at] += 1;
            }
        }
        for device in 0..DEVICES {
            let Some(&step) = program[device].get(next[device]) else { continue };
            let waits = program[device][..=next[device]].iter().filter(|&&it| it == step).count();
            let added = |(from, at, other): (usize, usize, Step)| match (step, other) {
                (Step::WaitSignal, Step::Signal { to }) if to == device => PIECES,
                (Step::Receive { semaphore: own }, Step::Send { to, semaphore, .. })
                    if (to, semaphore) == (device, own) =>
                {
                    landed[from][at]
                }
                _ => 0,
            };
            match step {
                Step::Access { slot, writes } => uses.push((device, slot, writes)),
                Step::WaitSignal | Step::Receive { .. }
                    if usize::from(done().map(added).sum::<u8>() / PIECES) < waits =>
                {
                    continue;
                }
                _ => {}
            }
            left.push(state.clone());
            left.last_mut().unwrap().0[device] += 1;
        }
        let clash = |(at, a): (usize, &(usize, usize, bool))| {
            uses[..at].iter().any(|b| (a.0, a.1) == (b.0, b.1) && (a.2 || b.2))
        };
        if uses.iter().enumerate().any(clash) {
            return true;
        }
    }
    false
}

#[test]
fn a_race_is_reported_exactly_if_some_schedule_has_one() {
    let (mut rng, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..2000 {
        let program = random_program(&mut rng);
        let (text, races) = (text_of(&program), has_race(&program));
        let found = evaluate(&parse_text(&text).unwrap(), &[]).err().map(|error| error.code());
        assert_eq!(found, races.then_some(codes::EVAL_MESH_RACE), "{text}");
        verdicts[usize::from(races)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 300), "{verdicts:?}");
}
