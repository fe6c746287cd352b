//! The ways to remove or weaken one instruction. Each leaves valid PTX.

use crate::ptx::Instruction;
use smalti::Target;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Change {
    Removed,
    /// A barrier among warps becomes one within each warp.
    WarpOnly,
    /// An arrival or a wait no longer releases or acquires.
    Relaxed,
    OneArrivalFewer,
    SixteenBytesFewer,
    /// A wait leaves one more group unfinished.
    OneMorePending,
    /// A wait for copies out waits only until they have read their source.
    ReadsOnly,
    /// A proxy fence covers global memory, and not shared memory.
    GlobalOnly,
    /// `.gpu` becomes the next narrower scope that the target has, and `.cluster` becomes `.cta`.
    NarrowerScope,
    /// A release to the cluster covers only the block's own shared memory.
    Restricted,
}

const FAMILIES: [&str; 5] = ["bar", "barrier", "fence", "mbarrier", "membar"];

pub fn synchronizes(instruction: &Instruction) -> bool {
    let is_word =
        |word: &str| ["commit", "fence", "wait", "gpu"].iter().any(|it| word.starts_with(it));
    FAMILIES.contains(&instruction.family()) || instruction.opcode.split('.').any(is_word)
}

/// Each change that applies to an instruction that [`synchronizes`], with the line that makes it.
pub fn changes(instruction: &Instruction, target: Target) -> Vec<(Change, String)> {
    let Instruction { guard, opcode, operands } = *instruction;
    let is = |prefix| opcode.starts_with(prefix);
    let with_opcode = |opcode: &str| format!("{guard} {opcode} {operands};");
    let with_count = |step: i32| {
        let count = instruction.count()?.checked_add_signed(step).filter(|&count| count > 0)?;
        let others = operands.trim_end_matches(|c: char| c.is_ascii_digit());
        Some(format!("{guard} {opcode} {others}{count};"))
    };

    let is_poll = is("mbarrier.try_wait") || is("mbarrier.test_wait");
    let removed = match operands.split_once(',') {
        Some((is_complete, _)) if is_poll => format!("{guard} setp.eq.u32 {is_complete}, 0, 0;"),
        _ => String::new(),
    };
    // Before Hopper an mbarrier has no relaxed operations, and there are no clusters.
    let is_hopper_or_later = target != Target::Sm80;
    let is_atomic = opcode.contains(".gpu.");
    let is_ordering = is_atomic || (is_hopper_or_later && (is_poll || is("mbarrier.arrive")));
    let relaxed = match is_atomic || opcode.contains(".cluster.") {
        true => opcode.replace(".acquire", ".relaxed").replace(".release", ".relaxed"),
        false => opcode.replace(".shared", ".relaxed.cta.shared"),
    };
    let narrower = match opcode {
        _ if is_atomic => {
            Some(opcode.replace(".gpu", if is_hopper_or_later { ".cluster" } else { ".cta" }))
        }
        "fence.acq_rel.cluster" => Some("fence.acq_rel.cta".into()),
        _ if is("mbarrier") && opcode.contains(".cluster.") => {
            Some(opcode.replace(".cluster.", ".cta."))
        }
        _ => None,
    };
    let restricted_fence = format!("{guard} fence.release.sync_restrict::shared::cta.cluster;");
    let restricted = match opcode {
        "fence.acq_rel.cluster" => Some(restricted_fence),
        _ if is("mbarrier.arrive.release.cluster") => {
            Some(restricted_fence + &with_opcode(&relaxed))
        }
        _ => None,
    };
    let all = [
        (Change::Removed, (!is_atomic).then_some(removed)),
        (Change::NarrowerScope, narrower.as_deref().map(with_opcode)),
        (Change::Restricted, restricted),
        (Change::WarpOnly, is("bar.sync").then(|| format!("{guard} bar.warp.sync -1;"))),
        (
            Change::Relaxed,
            (is_ordering && !opcode.contains(".relaxed")).then(|| with_opcode(&relaxed)),
        ),
        (Change::OneArrivalFewer, with_count(-1).filter(|_| is("mbarrier.init"))),
        (Change::SixteenBytesFewer, with_count(-16).filter(|_| opcode.contains("_tx"))),
        (Change::OneMorePending, with_count(1).filter(|_| opcode.contains(".wait_group"))),
        (
            Change::ReadsOnly,
            (opcode == "cp.async.bulk.wait_group")
                .then(|| with_opcode("cp.async.bulk.wait_group.read")),
        ),
        (
            Change::GlobalOnly,
            is("fence.proxy.async").then(|| with_opcode("fence.proxy.async.global")),
        ),
    ];
    all.into_iter().filter_map(|(change, line)| Some((change, line?))).collect()
}
