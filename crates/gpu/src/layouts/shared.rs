//! A layout for each allocation in shared memory.
//!
//! wgmma demands a swizzled layout, and each use limits how wide its panels may be. An allocation
//! that holds accumulator fragments or is read across its rows prefers one, against bank
//! conflicts. Anything else is row-major. Copies narrow the panels so that TMA can fill them.

use super::{CHUNK_BYTES, MmaOperand, RegisterLayouts, Side};
use crate::copies::{BOX_SIDE, SHARED_ALIGNMENT};
use rustc_hash::FxHashMap;
use smalti_diag::Diagnostic;
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Array, Kernel, Op, Space, Value};
use smalti_layout::{MemoryLayout, power_of_two_factor};

const WIDEST_SWIZZLE: u32 = 128;

pub(crate) struct SharedLayouts(FxHashMap<Value, MemoryLayout>);

/// What the uses of one allocation ask for.
#[derive(Default)]
struct Demands {
    /// The widest swizzle, in bytes, that every MMA can address.
    mma_swizzle: Option<u32>,
    prefers_swizzle: bool,
    /// The widest panels, in elements, that every copy covers whole.
    copy_panel: Option<u32>,
    /// Whether a copy takes several rows that one dense box can't hold: long ones, or parts of them.
    copies_need_panels: bool,
    /// The axes along which a copy takes one position, as a bit set.
    copy_indexed: u32,
}

impl SharedLayouts {
    pub fn infer(
        kernel: &Kernel,
        facts: &Facts,
        registers: &RegisterLayouts,
    ) -> Result<SharedLayouts, Diagnostic> {
        let mut demands: FxHashMap<Value, Demands> = FxHashMap::default();
        for inst in kernel.walk() {
            match *kernel.op(inst) {
                Op::Smem { .. } => _ = demands.insert(kernel.result(inst), Demands::default()),
                Op::Mma { a, b, .. } => {
                    let is_shared =
                        |(operand, _): &(Value, Side)| kernel.ty(*operand).space().is_some();
                    for (operand, side) in
                        [(a, Side::Left), (b, Side::Right)].into_iter().filter(is_shared)
                    {
                        let operand = MmaOperand::of(kernel, operand, side);
                        let widest = operand
                            .widest_swizzle(kernel, facts)
                            .map_err(|error| error.at(kernel.span_of(inst).clone()))?;
                        narrow(
                            &mut demands.entry(operand.view.root).or_default().mma_swizzle,
                            widest,
                        );
                    }
                }
                Op::CopyIn { target: shared, .. } | Op::CopyOut { source: shared, .. } => {
                    let view = View::of(kernel, shared);
                    demands.entry(view.root).or_default().add_copy(kernel, facts, &view);
                }
                Op::Load { source: shared } | Op::Store { target: shared, .. }
                    if kernel.ty(shared).space() == Some(Space::Shared) =>
                {
                    let view = View::of(kernel, shared);
                    demands.entry(view.root).or_default().prefers_swizzle |=
                        !view.axes.is_sorted() || registers.moves_fragments(kernel, inst);
                }
                _ => {}
            }
        }
        let choose =
            |(&root, demands): (&Value, &Demands)| (root, demands.choose(kernel.array(root)));
        Ok(SharedLayouts(demands.iter().map(choose).collect()))
    }

    /// Gives up the padding that lets TMA address single rows. Such copies then fall back.
    pub fn remove_padding(&mut self) {
        for layout in self.0.values_mut() {
            let shape = layout.layout().shape();
            if layout.size()
                > shape.iter().fold(1, |size: u64, &side| size.saturating_mul(side.into()))
            {
                *layout = MemoryLayout::row_major(shape);
            }
        }
    }

    pub fn of(&self, root: Value) -> &MemoryLayout {
        &self.0[&root]
    }
}

fn narrow(limit: &mut Option<u32>, to: u32) {
    *limit = Some(limit.map_or(to, |limit| limit.min(to)));
}

impl Demands {
    fn add_copy(&mut self, kernel: &Kernel, facts: &Facts, view: &View) {
        let Some((&columns, outer)) = view.extent.split_last() else { return };
        let panel = view
            .start(kernel, facts, outer.len())
            .alignment(BOX_SIDE)
            .min(power_of_two_factor(columns));
        // A copy that TMA could never do has no say.
        if panel * (kernel.array(view.root).dtype.bytes() as u32) < CHUNK_BYTES {
            return;
        }
        narrow(&mut self.copy_panel, panel);
        let row = kernel.array(view.root).shape[outer.len()];
        self.copies_need_panels |=
            outer.last().is_some_and(|&rows| rows > 1) && (columns > BOX_SIDE || columns < row);
        for axis in (0..outer.len()).filter(|&axis| outer[axis] == 1) {
            self.copy_indexed |= 1 << axis;
        }
    }

    fn choose(&self, array: &Array) -> MemoryLayout {
        let (shape, bytes) = (&array.shape[..], array.dtype.bytes() as u32);
        let &[.., rows, columns] = shape else { return MemoryLayout::row_major(shape) };
        let panel = power_of_two_factor(columns).min(self.copy_panel.unwrap_or(BOX_SIDE));
        let span = (panel * bytes).min(self.mma_swizzle.unwrap_or(WIDEST_SWIZZLE));
        let copies_single_rows = self.copy_indexed >> (shape.len() - 2) & 1 == 1;
        let can_swizzle = rows.is_multiple_of(8) && span >= CHUNK_BYTES && !copies_single_rows;
        if self.mma_swizzle.is_some() || self.prefers_swizzle && can_swizzle {
            return MemoryLayout::swizzled(shape, bytes, span);
        }
        let panel_bytes = u64::from(rows) * u64::from(panel * bytes);
        if self.copies_need_panels
            && panel * bytes >= CHUNK_BYTES
            && panel_bytes.is_multiple_of(SHARED_ALIGNMENT.into())
        {
            return MemoryLayout::panels(shape, panel);
        }
        let alignment =
            |axis| if self.copy_indexed >> axis & 1 == 1 { SHARED_ALIGNMENT / bytes } else { 1 };
        MemoryLayout::padded_rows(shape, &(0..shape.len()).map(alignment).collect::<Vec<_>>())
    }
}
