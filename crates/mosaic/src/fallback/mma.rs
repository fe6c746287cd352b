//! `wgmma`, read from its inline PTX. Without the instruction, each warp loads its 16 rows of `a` and all
//! of `b` by `ldmatrix`, and runs `mma.sync`, whose registers are laid out as wgmma's are.

use super::Outcome;
use super::copies::swizzled;
use crate::asm::{Asm, Statement, computed};
use crate::scalar::{Int, Scalar, int};
use smalti_gpu::lane::{Alu, Builder, Class, Fence, Opcode, Operand, Reg, Ty, Wgmma};
use smalti_gpu::{Feature, Target};

/// One that adds to its accumulator, and scales nothing.
pub(super) struct Product<'a> {
    form: Wgmma,
    sums: &'a [Reg],
    /// A descriptor, or four words.
    a: Vec<Scalar>,
    b: Scalar,
}

impl<'a> Product<'a> {
    pub fn of(asm: &'a Asm, statements: &[Statement]) -> Option<Product<'a>> {
        let (statement, before) = statements.split_last()?;
        let qualifiers = statement.mnemonic.strip_prefix("wgmma.mma_async.sync.aligned.m64n")?;
        let [shape, sum, left, right] = qualifiers.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        use Ty::*;
        let named = |name, types: &[Ty]| types.iter().copied().find(|it| it.to_string() == name);
        let (sum, factors) = (named(sum, &[F32, F16, S32])?, [F16, BF16, Tf32, E4M3, E5M2, S8, U8]);
        let (inputs, columns) = (
            [named(left, &factors)?, named(right, &factors)?],
            shape.split_once('k')?.0.parse::<u32>().ok()?,
        );

        let mut operands = statement.operands();
        let are_sums = asm.results.iter().all(|&it| {
            it.class == Class::B32 && operands.next().and_then(|name| asm.result(name)) == Some(it)
        });
        let first = asm.input(operands.next()?)?;
        let (mut a, is_in_memory) = (vec![first.value], first.class == Some(Class::B64));
        for name in operands.by_ref().take(if is_in_memory { 0 } else { 3 }) {
            a.push(asm.input(name)?.value);
        }
        let (b, adds) = (asm.input(operands.next()?)?.value, operands.next()?);
        let constant = |name| asm.input(name)?.value.as_constant();
        let adds = match before {
            [] => constant(adds)?,
            [test] if test.mnemonic == "setp.ne.b32" => {
                match test.operands().collect::<Vec<_>>()[..] {
                    [name, value, "0"] if name == adds => constant(value)?,
                    _ => return None,
                }
            }
            _ => return None,
        };
        let flags = operands.map(constant).collect::<Option<Vec<_>>>()?;
        let (a_is_m_major, b_is_n_major) = match (inputs[0], &flags[..], is_in_memory) {
            (F16 | BF16, &[1, 1, a, b], true) => (a != 0, b != 0),
            (F16 | BF16, &[1, 1, b], false) => (false, b != 0),
            (Tf32 | E4M3 | E5M2, [1, 1], _) | (S8 | U8, [], _) => (false, false),
            _ => return None,
        };
        let form = Wgmma {
            columns,
            sum,
            inputs,
            a_is_m_major: is_in_memory.then_some(a_is_m_major),
            b_is_n_major,
        };
        let is_whole = columns % 8 == 0
            && columns > 0
            && asm.results.len() as u32 == columns / if sum == F16 { 4 } else { 2 };
        let is_plain = are_sums
            && is_whole
            && adds != 0
            && asm.is_in_place()
            && statements.iter().all(|it| it.guard.is_none());
        is_plain.then_some(Product { form, sums: &asm.results, a, b })
    }

    pub fn emit_wgmma(&self, code: &mut Builder) {
        let class = if self.a.len() == 1 { Class::B64 } else { Class::B32 };
        let mut operands: Vec<Operand> =
            self.a.iter().map(|it| it.reg(code, class).into()).collect();
        operands.push(self.b.reg(code, Class::B64).into());
        code.emit(Opcode::Wgmma(self.form), self.sums, &operands);
    }

    pub fn emit_mma_sync(&self, code: &mut Builder, target: Target) -> Outcome<()> {
        let Wgmma { columns, sum, inputs, a_is_m_major, b_is_n_major } = self.form;
        let lanes = Lanes::new(code);
        let a = match a_is_m_major {
            None => self.a.iter().map(|it| it.reg(code, Class::B32)).collect(),
            Some(is_transposed) => {
                let first = int::scale(code, 32, lanes.warp, 2);
                let group = int::add(code, 32, first, lanes.matrix[0]);
                Matrix::of(code, target, &self.a[0], is_transposed)?.load(
                    code,
                    &lanes,
                    group,
                    0,
                    lanes.matrix[1],
                    4,
                )
            }
        };
        let (b, groups) =
            (Matrix::of(code, target, &self.b, b_is_n_major)?, i64::from(columns / 8));
        let lefts = factors(code, target, inputs[0], &a);
        let mut sums = self.sums.chunks(self.sums.len() / groups as usize);
        for first in (0..groups).step_by(2) {
            let (group, count) =
                if first + 1 < groups { (lanes.matrix[1], 4) } else { (Int::constant(0), 2) };
            for (words, sums) in
                b.load(code, &lanes, group, first, lanes.matrix[0], count).chunks(2).zip(&mut sums)
            {
                for ((left_type, left), (right_type, right)) in
                    lefts.iter().zip(factors(code, target, inputs[1], words))
                {
                    code.emit(
                        Opcode::MmaSync(sum, [*left_type, right_type]),
                        sums,
                        &[&left[..], &right].concat(),
                    );
                }
            }
        }
        // A kernel need not fence a wgmma's reads against a later TMA copy, but these are ordinary ones.
        if target.has(Feature::Tma) {
            code.emit(Opcode::Fence(Fence::SharedProxy), &[], &[]);
        }
        Ok(())
    }
}

/// The parts of a lane's number by which it gives `ldmatrix` an address.
struct Lanes {
    /// Within the warpgroup.
    warp: Int,
    /// The two bits of the number of the 8 × 8 matrix.
    matrix: [Int; 2],
    row: Int,
}

fn lane_in_block(code: &mut Builder) -> Reg {
    let template = "{ .reg .b32 t; mad.lo.u32 t, $1, $2, $3; mad.lo.u32 $0, t, $4, $5; }";
    let mut named = |name| computed(code, &format!("mov.u32 $0, %{name};"), &[]).into();
    let operands = ["tid.z", "ntid.y", "tid.y", "ntid.x", "tid.x"].map(&mut named);
    computed(code, template, &operands)
}

/// For `wgmma.wait_group`. Hopper's kernels let one lane refill a stage once it has waited, but here
/// nothing else keeps the four warps together. Programs number their barriers up from 0, so these go down from 15.
pub(super) fn wait(code: &mut Builder) {
    let lane = lane_in_block(code).into();
    let warpgroup = code.shift(lane, -7);
    let barrier = code.alu(Alu::Xor, Ty::B32, &[warpgroup, 15.into()]);
    code.emit(Opcode::BarSync, &[], &[barrier, 128.into()]);
}

impl Lanes {
    fn new(code: &mut Builder) -> Lanes {
        let lane = Int::within(lane_in_block(code), 0, 1023);
        let mut field = |shift: i64, mask: i64| {
            let shifted = int::shr(code, 32, false, lane, Int::constant(shift));
            int::bitwise(code, 32, Alu::And, shifted, Int::constant(mask))
        };
        Lanes { warp: field(5, 3), matrix: [field(3, 1), field(4, 1)], row: field(0, 7) }
    }
}

/// An operand in shared memory, as its descriptor has it. Sizes are in bytes.
struct Matrix {
    start: Int,
    leading: i64,
    stride: i64,
    swizzle: i64,
    /// Whether M or N, and not K, is contiguous.
    is_transposed: bool,
}

impl Matrix {
    fn of(
        code: &mut Builder,
        target: Target,
        descriptor: &Scalar,
        is_transposed: bool,
    ) -> Outcome<Matrix> {
        let descriptor = descriptor.int(code);
        let bits = descriptor.constant & !0xffff;
        let field = descriptor.plus(bits.wrapping_neg());
        if !field.is_within(0, 0xffff) {
            return Err(
                " with a descriptor of which more than the address is computed at run time",
            );
        }
        let swizzle = [0, 128, 64, 32][(bits as u64 >> 62) as usize];
        if swizzle == 0 || bits >> 49 & 7 != 0 {
            return Err(" with no swizzle, or with a base offset");
        }
        let mut start = int::scale(code, 32, field, 16);
        if target.has(Feature::Clusters) {
            // A descriptor has no room for the block's rank.
            let own =
                crate::scalar::Pointer::new(crate::scalar::pointer::Base::Shared, 3).value(code);
            let rank = int::bitwise(code, 32, Alu::And, own, Int::constant(0x7ffc_0000));
            start = int::add(code, 32, start, rank);
        }
        let [leading, stride] = [16, 32].map(|at| (bits >> at & 0x3fff) * 16);
        Ok(Matrix { start, leading, stride, swizzle, is_transposed })
    }

    /// Loads `count` matrices. A lane's is the eight rows or columns `group + first`, in this half of K.
    fn load(
        &self,
        code: &mut Builder,
        lanes: &Lanes,
        group: Int,
        first: i64,
        half: Int,
        count: usize,
    ) -> Vec<Reg> {
        let (per_row, group) = (Int::constant(self.swizzle / 16), group.plus(first));
        let terms = match self.is_transposed {
            false => vec![(group, self.stride), (half, 16)],
            true => {
                let [atom, within] = int::divide(code, 32, false, group, per_row);
                vec![(atom, self.leading), (within, 16), (half, self.stride)]
            }
        };
        let address = [(lanes.row, self.swizzle)].into_iter().chain(terms).fold(
            self.start,
            |sum, (index, bytes)| {
                let term = int::scale(code, 32, index, bytes);
                int::add(code, 32, sum, term)
            },
        );
        let address = swizzled(code, address, self.swizzle as u32);
        let base = Scalar::Int(address.variable()).reg(code, Class::B32);
        let words: Vec<_> = (0..count).map(|_| code.new_reg(Class::B32)).collect();
        let load =
            Opcode::LdMatrix { transposed: self.is_transposed, offset: address.constant as i32 };
        code.emit(load, &words, &[base.into()]);
        words
    }
}

/// The operands of the instructions for one fragment. Without instructions for 8-bit floats there are
/// two, on `f16`, which holds them exactly. Each takes half of every word, the same half on both sides.
fn factors(code: &mut Builder, target: Target, ty: Ty, words: &[Reg]) -> Vec<(Ty, Vec<Operand>)> {
    if !matches!(ty, Ty::E4M3 | Ty::E5M2) || target.has(Feature::Fp8) {
        return vec![(ty, words.iter().map(|&it| it.into()).collect())];
    }
    let mut halves = |word: Reg, selector: u32| {
        // Each byte goes to the top of its half, where an e5m2 is already the `f16`.
        let raised = code.alu(Alu::Prmt, Ty::B32, &[word.into(), 0.into(), selector.into()]);
        if ty == Ty::E5M2 {
            return raised;
        }
        let and = |code: &mut Builder, x, mask: u32| code.alu(Alu::And, Ty::B32, &[x, mask.into()]);
        let (signs, fields) = (and(code, raised, 0x8000_8000), and(code, raised, 0x7f00_7f00));
        // Only NaN's fields carry, and the carry fills the exponent.
        let carried = code.add(fields, 0x0100_0100.into());
        let carries = and(code, carried, 0x8000_8000);
        let fields = code.alu(Alu::Or, Ty::B32, &[fields, carries]);
        let moved = code.shift(fields, -1);
        let small = code.alu(Alu::Or, Ty::B32, &[moved, signs]);
        // The exponent's bias is less by 8.
        let scale = code.in_reg(Class::B32, 0x5c00_5c00.into());
        code.alu(Alu::Mul, Ty::F16x2, &[small, scale.into()])
    };
    [0x1404, 0x3424]
        .map(|selector| (Ty::F16, words.iter().map(|&it| halves(it, selector)).collect()))
        .into()
}
