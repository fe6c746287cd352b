//! The `tcgen05` family.

use super::output::Rows;
use super::scales::NARROW_KINDS;
use super::{Decoded, Decoder};
use crate::lanes::Reg;
use crate::program::{
    CopySpread, Fragment, FragmentShape, MmaKind, Op, Space, TensorMma, TensorOp,
};
use crate::ptx::Operand;
use crate::ptx::Ty::*;
use crate::target::Feature;

impl Decoder<'_> {
    pub(super) fn tcgen05(&mut self) -> Decoded {
        self.cursor.require(Feature::Tcgen05)?;
        let name = self.cursor.modifiers.take_with(Some).unwrap_or_default();
        let is_single_thread = matches!(name, "mma" | "cp" | "commit") || name.starts_with("fence");
        if !is_single_thread {
            self.cursor.expect(&["sync", "aligned"])?;
        }
        let pair = matches!(
            name,
            "alloc" | "dealloc" | "relinquish_alloc_permit" | "mma" | "cp" | "commit"
        ) && self.cursor.choose(&[("cta_group::1", false), ("cta_group::2", true)])?;
        let (op, sources): (TensorOp, Rows) = match name {
            "alloc" => {
                self.cursor.ty(&[B32])?;
                let space = self.cursor.shared_space()?;
                let ([low, high], columns) = (self.address(space)?, self.word()?);
                (TensorOp::Allocate { space, pair }, [low, high, columns][..].into())
            }
            "dealloc" => {
                (self.cursor.ty(&[B32]).map(|_| TensorOp::Free)?, self.sources(&[B32; 2])?)
            }
            "relinquish_alloc_permit" => (TensorOp::Relinquish, Rows::new()),
            "wait::ld" => (TensorOp::WaitLoads, Rows::new()),
            "wait::st" => (TensorOp::WaitStores, Rows::new()),
            "fence::before_thread_sync" => (TensorOp::FenceBefore, Rows::new()),
            "fence::after_thread_sync" => (TensorOp::FenceAfter, Rows::new()),
            "ld" | "st" => return self.tensor_transfer(name == "ld"),
            "mma" => self.tensor_mma(pair)?,
            "cp" => self.copy_to_tensor_memory(pair)?,
            "commit" => {
                self.cursor.expect(&["mbarrier::arrive::one", "b64"])?;
                let (space, multicast) =
                    (self.cursor.shared_space()?, self.cursor.modifiers.take("multicast::cluster"));
                let [low, high] = self.address(space)?;
                let blocks = if multicast { self.source(B16)?[0] } else { self.out.constant(0) };
                (TensorOp::Commit { space, multicast }, [low, high, blocks][..].into())
            }
            _ => return Err(self.cursor.unsupported()),
        };
        self.emit(Op::Tensor(op), &[], &sources);
        Ok(())
    }

    fn tensor_memory_address(&mut self) -> Decoded<Reg> {
        Ok(self.address(Space::Shared)?[0])
    }

    fn tensor_transfer(&mut self, loads: bool) -> Decoded {
        use FragmentShape::*;
        self.cursor.ty(&[B32])?;
        let (mut shape, registers) = self.cursor.choose(&[
            ("32x32b", (Lanes32, 1)),
            ("16x64b", (Bits64, 1)),
            ("16x128b", (Bits128, 2)),
            ("16x256b", (Bits256, 4)),
            ("16x32bx2", (Halves(0), 1)),
        ])?;
        let repeats =
            self.cursor.modifiers.take_with(|part| part.strip_prefix('x')?.parse::<u8>().ok());
        let count = repeats.map(|repeats| usize::from(repeats) * registers);
        let count = count.filter(|&count| count.is_power_of_two() && count <= 128);
        let packed = self.cursor.modifiers.take(if loads { "pack::16b" } else { "unpack::16b" });
        let (Some(count), None) = (count, self.cursor.modifiers.leftover()) else {
            return Err(self.cursor.unsupported());
        };
        let results = if loads { self.result_vector(count, B32)? } else { Rows::new() };
        let mut sources: Rows = [self.tensor_memory_address()?][..].into();
        if let Halves(split) = &mut shape {
            *split = u16::try_from(self.cursor.immediate()?)
                .map_err(|_| self.cursor.invalid("needs a column offset"))?;
        }
        if !loads {
            sources.extend(self.source_vector(count, B32, false)?);
        }
        let op = if loads { TensorOp::Load } else { TensorOp::Store };
        self.emit(Op::Tensor(op(Fragment { shape, packed })), &results, &sources);
        Ok(())
    }

    fn tensor_mma(&mut self, pair: bool) -> Decoded<(TensorOp, Rows)> {
        use MmaKind::*;
        let kinds = [("kind::f16", F16), ("kind::tf32", Tf32), ("kind::i8", I8)];
        let (kind, sparse) = (
            self.cursor.choose(&[&kinds, NARROW_KINDS].concat())?,
            self.cursor.modifiers.take("sp"),
        );
        let scales_per_row = if kind.is_scaled() { self.tensor_scales_per_row(kind)? } else { 0 };
        if sparse && matches!(kind, MxF4 | NvF4) {
            self.cursor.require(Feature::ArchitectureSince(100))?;
        }
        if kind == I8 {
            self.cursor.require(Feature::Tcgen05Integers)?;
        }
        // The collector is only a cache for A.
        self.cursor.modifiers.take_with(|part| part.strip_prefix("collector::a::"));
        if let Some(modifier) = self.cursor.modifiers.leftover() {
            return Err(self.cursor.unsupported_because(&format!("`.{modifier:.40}` in ")));
        }
        let mut sources: Rows = [self.tensor_memory_address()?][..].into();
        let a_in_tensor = matches!(self.cursor.operands, [Operand::Address(_), ..]);
        if a_in_tensor {
            sources.extend([self.tensor_memory_address()?, self.out.constant(0)]);
        } else {
            sources.extend(self.source(B64)?);
        }
        sources.extend(self.source(B64)?);
        let metadata = self.tensor_memory_address_if(sparse)?;
        sources.extend(self.source(B32)?);
        let a_scales = self.tensor_memory_address_if(kind.is_scaled())?;
        let b_scales = self.tensor_memory_address_if(kind.is_scaled())?;
        let disabled = match self.cursor.operands {
            [Operand::Vector(_), ..] if !kind.is_scaled() => {
                self.source_vector(if pair { 8 } else { 4 }, B32, false)?
            }
            _ => Rows::new(),
        };
        sources.extend(self.source(Pred)?);
        sources.extend([metadata, a_scales, b_scales].into_iter().chain(disabled));
        let scale = if self.cursor.operands.is_empty() { 0 } else { self.cursor.immediate()? };
        if !(0..16).contains(&scale) || (scale != 0 && !matches!(kind, F16 | Tf32)) {
            return Err(self.cursor.invalid("can't scale its input by that"));
        }
        let form =
            TensorMma { kind, pair, a_in_tensor, sparse, scale: scale as u8, scales_per_row };
        Ok((TensorOp::Mma(form), sources))
    }

    fn tensor_memory_address_if(&mut self, is_given: bool) -> Decoded<Reg> {
        if is_given { self.tensor_memory_address() } else { Ok(self.out.constant(0)) }
    }

    fn tensor_scales_per_row(&mut self, kind: MmaKind) -> Decoded<u8> {
        let size = self.scale_vector_size();
        if size.is_some() {
            self.cursor.require(Feature::ArchitectureSince(100))?;
        }
        let blocks = [("block16", 4), ("block32", if kind == MmaKind::MxF8 { 1 } else { 2 })];
        let size = size.or_else(|| self.cursor.modifiers.pick(&blocks));
        self.scales_per_row(kind, size)
    }

    fn copy_to_tensor_memory(&mut self, pair: bool) -> Decoded<(TensorOp, Rows)> {
        let shapes = [
            ("128x256b", (128, 32)),
            ("128x128b", (128, 16)),
            ("64x128b", (64, 16)),
            ("32x128b", (32, 16)),
        ];
        let (rows, bytes) = self.cursor.choose(&shapes)?;
        let spread = match rows {
            128 => CopySpread::Repeat,
            64 => self.cursor.choose(&[
                ("warpx2::02_13", CopySpread::Repeat),
                ("warpx2::01_23", CopySpread::Neighbours),
            ])?,
            _ => self.cursor.choose(&[("warpx4", CopySpread::Repeat)])?,
        };
        let mut sources: Rows = [self.tensor_memory_address()?][..].into();
        sources.extend(self.source(B64)?);
        let bits = self.packed_bits()?.unwrap_or(8);
        Ok((TensorOp::Copy { rows, bytes, spread, pair, bits }, sources))
    }
}
