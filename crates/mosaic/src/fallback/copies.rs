//! TMA and bulk copies before Hopper.
//!
//! One lane issues such a copy, usually under a guard. The lanes of its warp that reach the instruction
//! with it take its operands by shuffles, and share out the pieces. A copy in is `cp.async`, so it stays
//! asynchronous: each lane holds the barrier's phase open until its pieces have landed.

use super::barriers::Counters;
use super::{IN_THIS_FORM, Outcome};
use crate::asm::{Statement, computed};
use crate::scalar::pointer::Base;
use crate::scalar::{Int, Pointer, Scalar, copied, float, int};
use smalti_gpu::lane::{Alu, Builder, Class, Comparison, Memory, Opcode, Operand, Reg, Ty};
use smalti_launch::{Format, TensorMap};
use smalti_tensor::DType;
use std::collections::BTreeMap;

/// What a copy does with each piece.
#[derive(Clone, Copy, PartialEq)]
enum Transfer<'a> {
    Load,
    Store,
    /// With the name of the operation.
    Reduce(&'a str, DType),
}

/// The global side of a copy, from its operands that follow the shared address.
#[derive(Clone, Copy)]
enum Region<'a> {
    /// The operands are the coordinates, innermost first.
    Box(&'a TensorMap),
    /// The operands are the two words of the address, and the bytes.
    Range,
}

pub(super) fn replace(
    code: &mut Builder,
    counters: &mut Counters,
    statement: &Statement,
    guard: Option<Reg>,
    inputs: &[Scalar],
    maps: &BTreeMap<usize, TensorMap>,
) -> Outcome<(&'static str, &'static str)> {
    let is_load = !statement.writes_global_memory();
    let is_plain = !["im2col", "tile::gather4", "tile::scatter4", "L2::cache_hint"]
        .iter()
        .any(|it| statement.has(it));
    let (shared, global, barrier) = match (is_load, statement.has("tensor"), inputs) {
        _ if !is_plain || !statement.has("global") => return Err(IN_THIS_FORM),
        (true, _, [shared, global @ .., barrier]) => (shared, global.to_vec(), Some(barrier)),
        (false, true, [global @ .., shared]) => (shared, global.to_vec(), None),
        (false, false, [start, shared, bytes]) => {
            (shared, vec![start.clone(), bytes.clone()], None)
        }
        _ => return Err(IN_THIS_FORM),
    };
    let mut operands = vec![shared.int(code)];
    let region = match &global[..] {
        [Scalar::Pointer(pointer), coordinates @ ..] if statement.has("tensor") => {
            operands.extend(coordinates.iter().map(|it| it.int(code)));
            let map = pointer
                .tensor_map()
                .and_then(|it| maps.get(&it))
                .filter(|it| is_tiled(it, coordinates.len()));
            Region::Box(map.ok_or(" on a tensor map that has no fallback")?)
        }
        [start, bytes] if !statement.has("tensor") => {
            let start = start.int(code);
            operands.extend([
                start,
                int::shr(code, 64, true, start, Int::constant(32)),
                bytes.int(code),
            ]);
            Region::Range
        }
        _ => return Err(IN_THIS_FORM),
    };
    let reduction = ["add", "min", "max", "inc", "dec", "and", "or", "xor"]
        .into_iter()
        .find(|it| statement.has(it));
    let transfer = match (reduction, region) {
        (None, _) => {
            if is_load {
                Transfer::Load
            } else {
                Transfer::Store
            }
        }
        (Some(name), Region::Box(map)) if map.dtype.bits() >= 32 || map.dtype.is_float() => {
            Transfer::Reduce(name, map.dtype)
        }
        _ => return Err(IN_THIS_FORM),
    };
    let counted = barrier.map(|it| counters.of(code, it)).transpose()?;

    for_each_issuer(code, guard, |code, warp| {
        let operands: Vec<_> = operands.iter().map(|&it| warp.share(code, it)).collect();
        let bytes = match region {
            Region::Box(map) => Int::constant(box_bytes(map)),
            Region::Range => operands[3],
        };
        let size = piece_bytes(region, transfer);
        warp.sync(code);
        warp.share_out(code, bytes, size, |code, at| {
            piece(code, region, transfer, &operands, at, size)
        });
        if let Some(counted) = counted {
            let barrier = code.in_reg(Class::B32, counted.barrier);
            let barrier = Int::of(code, barrier);
            let barrier = Scalar::Int(warp.share(code, barrier)).reg(code, Class::B32);
            code.emit(Opcode::CpAsyncArrive { counts: false }, &[], &[barrier.into()]);
        }
        warp.sync(code);
        if let Some(counted) = counted {
            let change = int::scale(code, 64, bytes, -1);
            counted.signal(code, Some(warp.is_issuer), change);
        }
    });
    Ok(("async_copy", if is_load { "cp.async" } else { "loads and stores" }))
}

/// Whether a box of it is whole rows of its swizzle, with nothing else special.
fn is_tiled(map: &TensorMap, rank: usize) -> bool {
    let row = map.box_shape.last().map_or(0, |&it| u64::from(it) * map.dtype.bytes() as u64);
    map.options.im2col.is_none()
        && map.options.format == Format::Plain
        && map.box_shape.len() == rank
        && map.box_shape.iter().all(|it| (1..=256).contains(it))
        && map.shape.iter().all(|&it| it <= i32::MAX as u64)
        && box_bytes(map) <= 1 << 18
        && row.is_multiple_of(16)
        && [0, row].contains(&map.swizzle.bytes().into())
}

fn box_bytes(map: &TensorMap) -> i64 {
    map.box_shape.iter().fold(map.dtype.bytes() as i64, |all, &it| all.saturating_mul(it.into()))
}

/// A store can't stop within a piece, as `cp.async` can.
fn piece_bytes(region: Region, transfer: Transfer) -> i64 {
    match (region, transfer) {
        (Region::Box(map), Transfer::Store) => {
            let row = map.shape[map.shape.len() - 1] * map.dtype.bytes() as u64;
            1 << row.trailing_zeros().min(4)
        }
        (_, Transfer::Reduce(_, dtype)) => dtype.bytes() as i64,
        _ => 16,
    }
}

/// The lanes that make one copy together.
struct Warp {
    mask: Operand,
    issuer: Operand,
    is_issuer: Reg,
}

fn for_each_issuer(code: &mut Builder, guard: Option<Reg>, copy: impl FnOnce(&mut Builder, &Warp)) {
    let mask: Operand = computed(code, "activemask.b32 $0;", &[]).into();
    let left = match guard {
        Some(guard) => computed(code, "vote.sync.ballot.b32 $0, $1, $2;", &[guard.into(), mask]),
        None => copied(code, Class::B32, mask),
    };
    let has_any = code.compare(Comparison::Ne, Ty::B32, left.into(), 0.into());
    code.when(has_any, |code| {
        code.repeat(|code| {
            let issuer = computed(code, "bfind.u32 $0, $1;", &[left.into()]).into();
            let lane = computed(code, "mov.u32 $0, %laneid;", &[]).into();
            let is_issuer = code.compare(Comparison::Eq, Ty::B32, lane, issuer);
            copy(code, &Warp { mask, issuer, is_issuer });
            let bit = code.alu(Alu::Shl, Ty::B32, &[1.into(), issuer]);
            let rest = code.xor(left.into(), bit);
            code.assign(left, rest);
            code.compare(Comparison::Ne, Ty::B32, rest, 0.into())
        });
    });
}

impl Warp {
    /// The issuer's word.
    fn share(&self, code: &mut Builder, own: Int) -> Int {
        let own = own.signed(code, 32);
        if own.as_constant().is_some() {
            return own;
        }
        let operands = [own.word(code), self.issuer, self.mask];
        let shared = computed(code, "shfl.sync.idx.b32 $0, $1, $2, 31, $3;", &operands);
        own.alike(code, shared)
    }

    fn sync(&self, code: &mut Builder) {
        code.inline("bar.warp.sync $0;", None, &[], &[self.mask]);
    }

    /// Calls `piece` with the offset of each piece of `size` in `bytes`, in one lane or another.
    fn share_out(
        &self,
        code: &mut Builder,
        bytes: Int,
        size: i64,
        piece: impl FnOnce(&mut Builder, Int),
    ) {
        let before = computed(code, "mov.u32 $0, %lanemask_lt;", &[]).into();
        let before = code.alu(Alu::And, Ty::B32, &[before, self.mask]);
        let [first, step] = [before, self.mask].map(|lanes| {
            let count = code.alu(Alu::Popc, Ty::B32, &[lanes]);
            code.shift(count, size.ilog2() as i32)
        });
        let (end, at) = (bytes.word(code), copied(code, Class::B32, first));
        let has_any = code.compare(Comparison::Lt, Ty::U32, first, end);
        code.when(has_any, |code| {
            code.repeat(|code| {
                let last = (bytes.range().1 - 1).clamp(1, i32::MAX.into()) as i32;
                piece(code, Int::within(at, 0, last).aligned(size.ilog2()));
                let next = code.add(at.into(), step);
                code.assign(at, next);
                code.compare(Comparison::Lt, Ty::U32, next, end)
            });
        });
    }
}

/// Bits 4 and up of a shared address, changed by those from 7 up.
pub(super) fn swizzled(code: &mut Builder, address: Int, span: u32) -> Int {
    if span == 0 {
        return address;
    }
    // The pattern repeats after eight rows.
    let periods = address.constant & -i64::from(8 * span);
    let address = address.plus(-periods);
    let row = int::shr(code, 32, false, address, Int::constant(3));
    let flips = int::bitwise(code, 32, Alu::And, row, Int::constant((span - 16).into()));
    int::bitwise(code, 32, Alu::Xor, address, flips).plus(periods)
}

/// The global address of the piece at `at` in a box, and how many of its bytes are in the array.
fn locate(code: &mut Builder, map: &TensorMap, start: &[Int], at: Int, size: i64) -> (Int, Int) {
    let bytes = map.dtype.bytes() as i64;
    let mut rest = int::divide(code, 32, false, at, Int::constant(bytes))[0];
    let (mut offset, mut is_inside, mut present) =
        (Int::constant(0), Scalar::constant(1), Int::constant(size));
    for (axis, &start) in (0..map.shape.len()).rev().zip(start) {
        let within;
        [rest, within] =
            int::divide(code, 32, false, rest, Int::constant(map.box_shape[axis].into()));
        let (position, length) =
            (int::add(code, 64, start, within), Int::constant(map.shape[axis] as i64));
        let fits = int::compare(code, 64, Comparison::Lt, false, position, length);
        is_inside = is_inside.logic(code, Alu::And, &fits);
        let step = int::scale(code, 64, position, (map.strides[axis] as i64).wrapping_mul(bytes));
        offset = int::add(code, 64, offset, step);
        if axis + 1 == map.shape.len() && length.constant * bytes % size != 0 {
            let left = int::sub(code, 64, length, position);
            let left = int::scale(code, 64, left, bytes);
            present = int::extreme(code, 64, Alu::Min, true, left, present);
        }
    }
    let [offset, present] = [offset, present]
        .map(|it| is_inside.select(code, 64, &it.into(), &Scalar::constant(0)).int(code));
    let pointer = Pointer {
        offset: offset.plus(map.offset as i64),
        ..Pointer::new(Base::Buffer(map.buffer), 1)
    };
    (pointer.value(code), present)
}

fn piece(
    code: &mut Builder,
    region: Region,
    transfer: Transfer,
    operands: &[Int],
    at: Int,
    size: i64,
) {
    let mut shared = int::add(code, 32, operands[0], at);
    let (global, present) = match region {
        Region::Box(map) => {
            shared = swizzled(code, shared, map.swizzle.bytes());
            locate(code, map, &operands[1..], at, size)
        }
        Region::Range => {
            let start = crate::scalar::bits::regroup(
                code,
                &[operands[1].into(), operands[2].into()],
                32,
                64,
            )[0]
            .int(code);
            (int::add(code, 64, start, at), Int::constant(size))
        }
    };
    let shared = Scalar::Int(shared).reg(code, Class::B32).into();
    let global = Scalar::Int(global).reg(code, Class::B64).into();
    if transfer == Transfer::Load {
        let present = present.word(code);
        return code.emit(
            Opcode::CpAsync { bytes: 16, offsets: [0; 2] },
            &[],
            &[shared, global, present],
        );
    }
    let is_present = int::compare(code, 64, Comparison::Gt, true, present, Int::constant(0))
        .reg(code, Class::Pred);
    code.when(is_present, |code| {
        let (ty, count) = match size {
            1 => (Ty::U8, 1),
            2 => (Ty::B16, 1),
            4 => (Ty::B32, 1),
            _ => (Ty::B64, size / 8),
        };
        let data: Vec<_> = (0..count).map(|_| code.new_reg(ty.class())).collect();
        code.emit(Opcode::Ld { memory: Memory::Shared, ty, offset: 0 }, &data, &[shared]);
        match transfer {
            Transfer::Reduce(name, dtype) => reduce(code, name, dtype, global, data[0]),
            _ => {
                let operands: Vec<_> =
                    [global].into_iter().chain(data.into_iter().map(Operand::Reg)).collect();
                code.emit(Opcode::St { memory: Memory::Global, ty, offset: 0 }, &[], &operands);
            }
        }
    });
}

fn reduce(code: &mut Builder, name: &str, dtype: DType, address: Operand, value: Reg) {
    let bits = dtype.bits();
    let ty = match (name, dtype) {
        (_, DType::F16 | DType::BF16) => return reduce_half(code, name, dtype, address, value),
        ("and" | "or" | "xor", _) => 'b',
        (_, DType::F32) => 'f',
        ("min" | "max", _) if dtype.is_signed_int() => 's',
        _ => 'u',
    };
    code.inline(
        &format!("red.relaxed.gpu.global.{name}.{ty}{bits} [$0], $1;"),
        None,
        &[],
        &[address, value.into()],
    );
}

/// By compare-and-swap. Its first guess is zero, since a plain load would race with other lanes' swaps.
fn reduce_half(code: &mut Builder, name: &str, dtype: DType, address: Operand, value: Reg) {
    let ty = if dtype == DType::F16 { Ty::F16 } else { Ty::BF16 };
    let op = [("min", Alu::MinNum), ("max", Alu::MaxNum)]
        .iter()
        .find(|it| it.0 == name)
        .map_or(Alu::Add, |it| it.1);
    let guess = copied(code, Class::B16, 0.into());
    code.repeat(|code| {
        let new = float::alu(code, op, ty, &[&Scalar::Half(guess), &Scalar::Half(value)])
            .reg(code, Class::B16);
        let found = code.new_reg(Class::B16);
        let template = "atom.relaxed.gpu.global.cas.b16 $0, [$1], $2, $3;";
        code.inline(template, None, &[found], &[address, guess.into(), new.into()]);
        let again = code.compare(Comparison::Ne, Ty::B16, found.into(), guess.into());
        code.assign(guess, found.into());
        again
    });
}
