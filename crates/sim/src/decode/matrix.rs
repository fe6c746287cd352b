//! Matrix loads, stores and products of warps and warpgroups.

use super::operands::Rows;
use super::{Decoded, Decoder};
use crate::program::{Group, Op, Product};
use crate::ptx::Operand;
use crate::ptx::Ty::{self, *};
use crate::target::Feature;
use rustc_hash::FxHashSet;

const FACTORS: &[Ty] = &[F16, BF16, TF32, F64, E4M3, E5M2, S8, U8, S4, U4];

/// `m16n8k16`
fn shape(text: &str) -> Option<[u16; 3]> {
    let (m, rest) = text.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

fn types_go_together(Product { a, b, d, .. }: Product) -> bool {
    match (a, b) {
        (F16, F16) | (E4M3 | E5M2, E4M3 | E5M2) => matches!(d, F16 | F32),
        (BF16, BF16) | (TF32, TF32) => d == F32,
        (F64, F64) => d == F64,
        (S8 | U8, S8 | U8) | (S4 | U4, S4 | U4) => d == S32,
        _ => false,
    }
}

/// How many registers a lane needs for its share of a warp's matrix, and their type.
fn fragment(rows: u16, columns: u16, ty: Ty) -> (usize, Ty) {
    let register = if ty == F64 { B64 } else { B32 };
    let bits = usize::from(rows) * usize::from(columns) * ty.bits() as usize / 32;
    (bits / register.bits() as usize, register)
}

impl Decoder<'_> {
    pub(super) fn move_matrix(&mut self, name: &str) -> Decoded {
        self.since(if name == "stmatrix" { 90 } else { 75 })?;
        self.expect(&["sync", "aligned", "m8n8", "b16"])?;
        if name == "movmatrix" {
            self.expect(&["trans"])?;
            let (result, source) = (self.result(B32)?, self.source(B32)?);
            self.emit(Op::TransposeMatrix, &result, &source);
            return Ok(());
        }
        let count = self.choose(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
        let (space, transpose) = (self.shared_space()?, self.modifiers.take("trans"));
        if name == "ldmatrix" {
            let (results, address) = (self.result_vector(count, B32)?, self.address(space)?);
            self.emit(Op::LoadMatrix { space, transpose }, &results, &address);
        } else {
            let sources =
                [&self.address(space)?[..], &self.source_vector(count, B32, false)?].concat();
            self.emit(Op::StoreMatrix { space, transpose }, &[], &sources);
        }
        Ok(())
    }

    fn product(&mut self) -> Decoded<Product> {
        let [m, n, k] = self.modifiers.take_with(shape).ok_or_else(|| self.unsupported())?;
        let (d, a, b) = (self.ty(&[F16, F32, F64, S32])?, self.ty(FACTORS)?, self.ty(FACTORS)?);
        let product = Product {
            m,
            n,
            k,
            a,
            b,
            d,
            a_in_registers: true,
            transpose_a: false,
            transpose_b: false,
            negate: false,
            saturate: d == S32 && self.modifiers.take("satfinite"),
        };
        if types_go_together(product) { Ok(product) } else { Err(self.unsupported()) }
    }

    pub(super) fn mma(&mut self) -> Decoded {
        self.expect(&["sync", "aligned"])?;
        if [(); 2].map(|()| self.modifiers.take_any(&["row", "col"])) != [Some("row"), Some("col")]
        {
            return Err(self.unsupported());
        }
        let product @ Product { m, n, k, a, b, d, .. } = self.product()?;
        self.ty(&[d])?;
        if a.bits() == 8 && !a.is_integer() && self.modifiers.take("kind::f8f6f4") {
            self.require(Feature::SpecificSince(120))?;
        }
        if a == F64 {
            self.modifiers.take("rn");
        }
        let since = match (m, n, u32::from(k) * a.bits(), a) {
            (8, 8, 256, F64) => 80,
            (16, 8, 256 | 512 | 1024, F64) => 90,
            (16, 8, 128 | 256, E4M3 | E5M2) => 89,
            (16, 8, 128, F16) | (8, 8, 128, S8 | U8 | S4 | U4) => 75,
            (16, 8, 128 | 256, _) if a != F64 => 80,
            _ => return Err(self.unsupported()),
        };
        self.since(since)?;
        if let Some(modifier) = self.modifiers.leftover() {
            return Err(self.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        let (count, ty) = fragment(m, n, d);
        let results = self.accumulator(count, ty)?;
        let mut sources = Vec::new();
        for (count, ty) in [fragment(m, k, a), fragment(k, n, b), (count, ty)] {
            sources.extend(self.source_vector(count, ty, false)?);
        }
        self.emit(Op::Mma(product), &results, &sources);
        Ok(())
    }

    pub(super) fn wgmma(&mut self) -> Decoded {
        self.require(Feature::Wgmma)?;
        self.expect(&["sync", "aligned"])?;
        if self.modifiers.take("fence") {
            self.emit(Op::WgmmaFence, &[], &[]);
            return Ok(());
        }
        if self.group(Group::Wgmma)? {
            return Ok(());
        }
        self.expect(&["mma_async"])?;
        let mut product @ Product { m, n, k, a, d, .. } = self.product()?;
        let step = if d == S32 && n > 32 { 16 } else { 8 };
        let fits =
            m == 64 && (8..=256).contains(&n) && n % step == 0 && u32::from(k) * a.bits() == 256;
        if !fits || matches!(a, F64 | S4 | U4) || self.modifiers.leftover().is_some() {
            return Err(self.unsupported());
        }
        product.m = 16;
        let results = self.accumulator(fragment(16, n, d).0, B32)?;
        product.a_in_registers =
            matches!(self.operands, [Operand::Vector(items), ..] if items.len() > 1);
        let a_rows = if product.a_in_registers {
            self.source_vector(4, B32, false)?
        } else {
            self.source(B64)?
        };
        let sources = [&results[..], &a_rows, &self.sources(&[B64, Pred])?].concat();
        if d != S32 {
            product.negate = self.flag(-1, 1)? != self.flag(-1, 1)?;
        }
        if a.bits() == 16 {
            product.transpose_a = !product.a_in_registers && self.flag(1, 0)?;
            product.transpose_b = self.flag(1, 0)?;
        }
        self.emit(Op::Wgmma(product), &results, &sources);
        Ok(())
    }

    fn accumulator(&mut self, count: usize, ty: Ty) -> Decoded<Rows> {
        let rows = self.result_vector(count, ty)?;
        if rows.iter().collect::<FxHashSet<_>>().len() < rows.len() {
            return Err(self.invalid("names a register twice in its result"));
        }
        Ok(rows)
    }

    fn flag(&mut self, yes: i64, no: i64) -> Decoded<bool> {
        match self.immediate()? {
            value if value == yes || value == no => Ok(value == yes),
            value => Err(self.invalid(format!("needs {no} or {yes} where it has {value}"))),
        }
    }
}
