//! Names for the forms that a run exercised, the same whichever compiler spelt them.

use crate::ptx::{Instruction, Program};
use smalti::{Result, Tensor};
use smalti_sim::{Executed, Mode, Options};
use std::collections::BTreeSet;

/// Copies, barriers and matrix instructions.
pub const FAMILIES: [&str; 14] = [
    "bar",
    "barrier",
    "clusterlaunchcontrol",
    "cp",
    "elect",
    "fence",
    "ldmatrix",
    "mbarrier",
    "mma",
    "prefetch",
    "setmaxnreg",
    "stmatrix",
    "tcgen05",
    "wgmma",
];

#[derive(Default)]
pub struct Exercised {
    /// As they were spelt.
    pub opcodes: BTreeSet<String>,
    pub instructions: BTreeSet<String>,
    /// Of descriptors and tensor maps.
    pub modes: BTreeSet<String>,
}

/// Only what ran counts. Also gives what the buffers hold afterwards.
pub fn exercise(program: &Program) -> Result<(Exercised, Vec<Tensor>)> {
    let mut options = Options::default();
    options.coverage = true;
    let (report, buffers) = program.run(&program.ptx, &options)?;
    let lines: Vec<_> = program.ptx.lines().collect();
    let mut exercised = Exercised::default();
    for Executed { line, mode } in &report.executed {
        // Of several on one line, there is no telling which ran.
        let found: Vec<_> = Instruction::on(lines[*line as usize - 1])
            .filter(|it| FAMILIES.contains(&it.family()))
            .collect();
        let [instruction] = found[..] else { continue };
        if *mode == Mode::Plain {
            exercised.opcodes.insert(instruction.opcode.into());
            exercised.instructions.extend(instruction_forms(&instruction));
        } else {
            exercised.modes.extend(mode_forms(&instruction, *mode));
        }
    }
    Ok((exercised, buffers))
}

fn instruction_forms(instruction: &Instruction) -> Vec<String> {
    let opcode = without_synonyms(instruction);
    if let Some((head, tail)) = opcode.split_once(".m64n") {
        let (columns, tail) = tail.split_once('k').unwrap();
        let width = match columns.parse::<u32>().unwrap() {
            8 | 256 => columns,
            other if other.is_power_of_two() => "another power of two",
            other if other % 16 == 8 => "an odd multiple of 8",
            _ => "another multiple of 16",
        };
        // Inline PTX may put the operands on later lines, and then they count as neither.
        let source = match instruction.operands.split_once("},") {
            Some((_, rest)) if rest.trim_start().starts_with('{') => ", A in registers",
            Some((_, rest)) if !rest.is_empty() => ", A in shared memory",
            _ => "",
        };
        return vec![format!("{head}.m64nNk{tail}{source}"), format!("{head} with N = {width}")];
    }
    let operands = match instruction.count() {
        Some(0) if opcode.contains("wait_group") => " 0",
        _ if opcode.contains("wait_group") => " N",
        _ if opcode == "bar.sync" && instruction.operands.contains(',') => " with a count",
        _ => "",
    };
    vec![opcode + operands]
}

/// Leaves out the modifiers that the manual gives as defaults.
fn without_synonyms(instruction: &Instruction) -> String {
    let opcode = instruction.opcode.replace("shared::cta", "shared");
    let defaults: &[&str] = match instruction.family() {
        "mbarrier" if opcode.contains("_wait") => &["acquire", "cta"],
        "mbarrier" if opcode.contains(".arrive") => &["release", "cta"],
        "mbarrier" => &["relaxed", "cta"],
        "cp" => &["tile"],
        "bar" | "barrier" => &["cta"],
        _ => &[],
    };
    let words: Vec<_> = opcode.split('.').filter(|word| !defaults.contains(word)).collect();
    words.join(".").replace("barrier.sync.aligned", "bar.sync")
}

fn mode_forms(instruction: &Instruction, mode: Mode) -> Vec<String> {
    match mode {
        Mode::Box { swizzle_bytes } => {
            let rank =
                instruction.opcode.split('.').find(|word| word.len() == 2 && word.ends_with('d'));
            let direction =
                if instruction.opcode.contains("bulk_group") { "store" } else { "load" };
            let verb = if instruction.opcode.contains(".reduce") { "reduce" } else { direction };
            vec![format!("tensor {verb}, {}, swizzle {swizzle_bytes}", rank.unwrap())]
        }
        Mode::Product { bits } => product_forms(instruction, bits),
        Mode::Descriptor {
            operand,
            swizzle_bytes,
            k_major,
            uses_leading,
            uses_stride,
            inside_atom,
        } => {
            let major = if k_major { "K" } else { "MN" };
            let name = format!(
                "{} descriptor {operand}, {major}-major, swizzle {swizzle_bytes}",
                instruction.family()
            );
            let details = [
                (true, ""),
                (uses_leading, ", using the leading offset"),
                (uses_stride, ", using the stride offset"),
                (inside_atom && swizzle_bytes > 0, ", starting inside the pattern"),
            ];
            details
                .iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, detail)| format!("{name}{detail}"))
                .collect()
        }
        other => panic!("give {other:?} a name"),
    }
}

/// A form for each field of an instruction descriptor. What a type's code means depends on the kind.
fn product_forms(instruction: &Instruction, bits: u32) -> Vec<String> {
    let modifier =
        |name| instruction.opcode.split('.').find(|word| word.starts_with(name)).unwrap();
    let (kind, group, mut rest) = (modifier("kind"), modifier("cta_group"), bits);
    let mut take = |first: u32, width: u32| {
        rest &= !(((1 << width) - 1) << first);
        bits >> first & ((1 << width) - 1)
    };
    let mut forms = vec![
        format!("{kind} with type {} for the sum", take(4, 2)),
        format!("{kind} with type {} for A", take(7, 3)),
        format!("{kind} with type {} for B", take(10, 3)),
        format!("{kind} with transposes {:02b}", take(15, 2)),
        format!("{group} with M = {}", 16 * take(24, 5)),
    ];
    let columns = take(17, 6);
    let set = (0..6).filter(|bit| columns >> bit & 1 == 1);
    forms.extend(set.map(|bit| format!("with the bit for {} in N", 8 << bit)));
    forms.push(format!("with other bits {rest:#x}"));
    forms.iter().map(|form| format!("tcgen05 product {form}")).collect()
}
