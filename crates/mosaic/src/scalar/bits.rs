//! The same bits, as elements of another width. The first element is in the lowest bits.

use super::{Int, Scalar};
use smalti_gpu::lane::{Alu, Builder, Class, Opcode, Operand, Ty};

/// Both widths are powers of two. A last element that `elements` don't fill has undefined top bits.
pub(crate) fn regroup(code: &mut Builder, elements: &[Scalar], from: u32, to: u32) -> Vec<Scalar> {
    match (from, to) {
        _ if from == to => elements.to_vec(),
        (64, _) => {
            let words: Vec<_> = elements.iter().flat_map(|it| split_wide(code, it)).collect();
            regroup(code, &words, 32, to)
        }
        (_, 64) => {
            let words = regroup(code, elements, from, 32);
            words.chunks(2).map(|pair| join_words(code, &pair[0], &pair[pair.len() - 1])).collect()
        }
        _ if from < to => {
            elements.chunks((to / from) as usize).map(|group| join(code, group, from)).collect()
        }
        _ => {
            let mut parts = Vec::with_capacity(elements.len() * (from / to) as usize);
            for element in elements {
                let whole = as_field(code, element);
                parts.extend((0..from).step_by(to as usize).map(|at| part(&whole, at)));
            }
            parts
        }
    }
}

fn split_wide(code: &mut Builder, x: &Scalar) -> [Scalar; 2] {
    if let Scalar::Undefined = x {
        return [Scalar::Undefined, Scalar::Undefined];
    }
    let x = x.int(code);
    [x.into(), super::int::shr(code, 64, true, x, Int::constant(32)).into()]
}

fn join_words(code: &mut Builder, low: &Scalar, high: &Scalar) -> Scalar {
    if let (Some(low), Some(high)) = (low.as_constant(), high.as_constant()) {
        return Scalar::constant(high << 32 | low & 0xffff_ffff);
    }
    let [low, high] = [low, high].map(|it| it.reg(code, Class::B32));
    Int::joined(low, code.pure(Opcode::Pack(Ty::B64), Class::B64, &[low.into(), high.into()]))
        .into()
}

/// As a field, a constant or undefined.
fn as_field(code: &mut Builder, x: &Scalar) -> Scalar {
    match x {
        Scalar::Undefined | Scalar::Field { .. } => x.clone(),
        _ if x.as_constant().is_some() => x.clone(),
        _ => Scalar::Field { word: x.reg(code, Class::B32), at: 0 },
    }
}

/// The bits of such a scalar from `start` up.
fn part(whole: &Scalar, start: u32) -> Scalar {
    match *whole {
        Scalar::Field { word, at } => Scalar::Field { word, at: (at + start).min(31) },
        _ => whole.as_constant().map_or(Scalar::Undefined, |it| Scalar::constant(it >> start)),
    }
}

/// At most a word's worth.
fn join(code: &mut Builder, group: &[Scalar], bits: u32) -> Scalar {
    // Runs of neighbours from one word, each with its place in the result and its length.
    let mut runs: Vec<(&Scalar, u32, u32)> = Vec::new();
    for (place, element) in (0..).step_by(bits as usize).zip(group) {
        match (runs.last_mut(), element) {
            (_, Scalar::Undefined) => {}
            (
                Some((Scalar::Field { word: first, at: from }, start, length)),
                &Scalar::Field { word, at },
            ) if *first == word && at == *from + place - *start => *length = place + bits - *start,
            _ => runs.push((element, place, bits)),
        }
    }
    let mask = (1i64 << bits) - 1;
    let constants = runs.iter().map(|it| Some((it.0.as_constant()? & mask) << it.1));
    match (&runs[..], constants.sum::<Option<i64>>()) {
        ([], _) => Scalar::Undefined,
        (_, Some(constant)) => Scalar::constant(constant),
        (&[(only, 0, _)], _) => only.clone(),
        (&[(low, 0, 16), (high, 16, 16)], _) => {
            let [low, high] = [low, high].map(|it| it.reg(code, Class::B16).into());
            let word = code.pack(low, high);
            Scalar::of(code, word)
        }
        _ => {
            let word = runs.iter().fold(Operand::Int(0), |below, &(run, place, length)| {
                let run = run.operand(code, Class::B32);
                let operands = [run, below, place.into(), length.into()];
                if place == 0 { run } else { code.alu(Alu::Bfi, Ty::B32, &operands) }
            });
            let word = code.in_reg(Class::B32, word);
            Scalar::of(code, word)
        }
    }
}
