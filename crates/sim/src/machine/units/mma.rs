//! A warp's synchronous products.

use crate::Numerics;
use crate::lanes::{Reg, Row};
use crate::machine::parts::findings::Findings;
use crate::machine::parts::warps::Warps;
use crate::machine::step::{At, Ran};
use crate::machine::undefined::Following;
use crate::math::element::Packing;
use crate::math::format::{F64, Rounding};
use crate::math::product::Multiplier;
use crate::math::rounded::Arithmetic;
use crate::math::row_product::{InvalidMetadata, RowOperands, RowProduct};
use crate::math::scales::Scaling;
use crate::math::sparsity;
use crate::math::tensor_core::{Instruction, TensorCore};
use crate::program::Product;
use crate::ptx::Ty;
use crate::recording::Until;
use crate::setup::Setup;
use crate::words::Who;
use smalti_diag::{Diagnostic, codes};

/// Refuses a product that the run's numerics can't add up.
pub fn check_numerics(setup: &Setup, who: Who, product: &Product) -> Ran {
    if setup.options.numerics != Numerics::Hardware {
        return Ok(());
    }
    let Some(what) = TensorCore::unknown(setup.module.target.number, product) else {
        return Ok(());
    };
    let message = format!("hardware numerics don't cover {what}, as in `{}`", setup.opcode(who.pc));
    Err(setup.fault(codes::UNSUPPORTED_PTX, who, message, "run with the numerics `fma`"))
}

pub fn invalid_metadata(
    setup: &Setup,
    who: Who,
    product: &Product,
    it: InvalidMetadata,
) -> Diagnostic {
    let InvalidMetadata { row, first_k, value } = it;
    let message = format!(
        "`{}` has the sparsity metadata {value:#06b} for row {row} of A, at columns {first_k} to {}",
        setup.mnemonic(who.pc),
        first_k + sparsity::group_length(product) - 1
    );
    let is_allowed = |value: &u8| product.sparsity.is_some_and(|it| it.allowed.has(*value));
    let allowed: Vec<_> = (0..16).filter(is_allowed).map(|value| format!("{value:#06b}")).collect();
    let help = format!("check the metadata's layout and selector; it takes {}", allowed.join(", "));
    setup.fault(codes::INVALID_OPERAND_VALUE, who, message, help)
}

/// Each value takes two rows. A lane holds one `k` in four of each factor.
fn multiply_f64(a: &[Row], b: &[Row], d: &mut [Row], rounding: Rounding) {
    let value = |rows: &[Row], index: usize, lane: usize| {
        f64::from_bits(
            u64::from(rows[2 * index][lane]) | u64::from(rows[2 * index + 1][lane]) << 32,
        )
    };
    let halves = d.len() / 4;
    for (index, lane) in (0..d.len() / 2).flat_map(|index| (0..32).map(move |lane| (index, lane))) {
        let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
        let sum = (0..2 * b.len()).fold(value(d, index, lane), |sum, k| {
            let a = value(a, k / 4 * halves + index / 2, 4 * row + k % 4);
            let b = value(b, k / 4, 4 * column + k % 4);
            match rounding {
                Rounding::NearestEven => a.mul_add(b, sum),
                _ => Arithmetic::Fma.apply([a, b, sum], F64, rounding),
            }
        });
        (d[2 * index][lane], d[2 * index + 1][lane]) =
            (sum.to_bits() as u32, (sum.to_bits() >> 32) as u32);
    }
}

/// As [`multiply_f64`], with 32 of `k` in a lane's word.
fn multiply_bits(a: &[Row], b: &[Row], d: &mut [Row], xor: bool) {
    let halves = d.len() / 2;
    for (index, d) in d.iter_mut().enumerate() {
        *d = Row::from_fn(|lane| {
            let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
            (0..4 * b.len()).fold(d[lane], |sum, word| {
                let a = a[word / 4 * halves + index / 2][4 * row + word % 4];
                let b = b[word / 4][4 * column + word % 4];
                sum.wrapping_add(if xor { a ^ b } else { a & b }.count_ones())
            })
        });
    }
}

unit! {
    MmaUnit {
        warps: Warps<'s>,
        multiplier: Multiplier,
        findings: Findings<'s>,
        following: Following<'s>,
    }
}

impl MmaUnit<'_, '_> {
    pub fn mma(&mut self, at: At, product: &Product) -> Ran {
        check_numerics(self.cx.setup, self.cx.who(at), product)?;
        self.findings.profile(|recorder| recorder.product(self.warps, at.warp, Until::Issued));
        let [a_count, b_count] = product.factor_rows();
        let (a, rest) = at.sources.split_at(a_count);
        let (b, rest) = rest.split_at(b_count);
        let (c, rest) = rest.split_at(at.results.len());
        self.following.follow(|it| it.mma(at, product, [a, b, c], &self.warps[at.warp].registers));
        if product.a == Ty::F64 {
            self.update(at, [a, b, c], |a, b, d| multiply_f64(a, b, d, product.rounding));
            return Ok(());
        }
        // The results may be any of the sources, so all of those are read first.
        let by_rows = match product.is_sparse_or_scaled() {
            true => Some(self.metadata_and_scales(At { sources: rest, ..at }, product)?),
            false => None,
        };
        let (registers, multiplier) = (&mut self.warps[at.warp].registers, &mut *self.multiplier);
        let [a_element, b_element] =
            [product.a, product.b].map(|ty| product.element(ty, Packing::Bytes));
        multiplier
            .a
            .read_fragment(a_element, product.m.into(), a.len(), |index| registers.get(a[index]));
        multiplier.b.read_fragment(b_element, 8, b.len(), |index| registers.get(b[index]));
        if at.results != c {
            let mut rows = [Row::splat(0); 4];
            rows.iter_mut().zip(c).for_each(|(row, &reg)| *row = *registers.get(reg));
            at.results.iter().zip(&rows).for_each(|(&reg, row)| *registers.get_mut(reg) = *row);
        }
        let Some((of_rows, b_scales)) = by_rows else {
            let core = self.cx.setup.tensor_core(Instruction::MmaSync, product);
            multiplier.run(product, &mut registers.rows, at.results, true, core.as_ref());
            return Ok(());
        };
        RowProduct::new(product, &multiplier.b, |column| b_scales[column])
            .add_to_fragment(&multiplier.a, |row| of_rows[row], &mut registers.rows, at.results)
            .map_err(|it| invalid_metadata(self.cx.setup, self.cx.who(at), product, it))
    }

    /// What goes with each row of A, and the scales of each column of B. `at` has only those sources.
    fn metadata_and_scales(&self, at: At, product: &Product) -> Ran<([RowOperands; 16], [u32; 8])> {
        let (mut of_rows, mut b_scales) = ([RowOperands::default(); 16], [0; 8]);
        if let Some(sparsity) = product.sparsity {
            for (row, it) in of_rows.iter_mut().enumerate() {
                it.metadata =
                    sparsity::from_fragment(product, sparsity, self.warps.source(at, 0), row);
            }
        }
        if let Some(scaling) = product.scaling {
            let first = usize::from(product.sparsity.is_some());
            let scales = self.selected_scales(at, first, scaling, 'A')?;
            for (row, it) in of_rows.iter_mut().enumerate() {
                it.scales = scales(row);
            }
            b_scales = std::array::from_fn(self.selected_scales(at, first + 2, scaling, 'B')?);
        }
        Ok((of_rows, b_scales))
    }

    /// The scales of each row or column `i`, which are in one of the four lanes from `4 * (i % 8)`.
    fn selected_scales(
        &self,
        at: At,
        index: usize,
        scaling: Scaling,
        factor: char,
    ) -> Ran<impl Fn(usize) -> u32 + use<>> {
        let (words, selectors) =
            (*self.warps.source(at, index), self.warps.uniform(at, index + 1)?);
        let (byte, thread) = (selectors & 0xFFFF, selectors as usize >> 16);
        let lanes = if factor == 'A' { 2 } else { 1 };
        if !scaling.may_start_at(byte) || thread >= 4 / lanes {
            let message = format!("`mma` selects the scales of {factor} by {{{byte}, {thread}}}");
            let help = format!(
                "give a byte under 4 that is a multiple of {}, and a `thread-id` under {}",
                scaling.count,
                4 / lanes
            );
            return Err(self.cx.fault(codes::INVALID_OPERAND_VALUE, at, message, help));
        }
        Ok(move |index: usize| words[index % 8 * 4 + lanes * thread + index / 8] >> (8 * byte))
    }

    pub fn bit_mma(&mut self, at: At, xor: bool) {
        self.findings.profile(|recorder| recorder.product(self.warps, at.warp, Until::Issued));
        let (factors, c) = at.sources.split_at(at.sources.len() - at.results.len());
        let (a, b) = factors.split_at(factors.len() - factors.len() / (c.len() / 2 + 1));
        self.following.follow(|it| it.bit_mma(at, [a, b, c]));
        self.update(at, [a, b, c], |a, b, d| multiply_bits(a, b, d, xor));
    }

    /// Sets the results to C, as `multiply` changes it.
    pub fn update(
        &mut self,
        at: At,
        operands: [&[Reg]; 3],
        multiply: impl Fn(&[Row], &[Row], &mut [Row]),
    ) {
        let registers = &mut self.warps[at.warp].registers;
        let [a, b, mut d] =
            operands.map(|regs| regs.iter().map(|&reg| *registers.get(reg)).collect::<Vec<_>>());
        multiply(&a, &b, &mut d);
        at.results.iter().zip(d).for_each(|(&reg, row)| *registers.get_mut(reg) = row);
    }
}
