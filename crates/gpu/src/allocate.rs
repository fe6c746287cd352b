//! Places allocations and barriers in shared memory.
//!
//! Space is reused once its region has ended, but only among regions that one thread runs: two
//! threads may be in different regions at the same time. Barriers come last, and are never reused.

use crate::Target;
use crate::copies::shared_alignment;
use crate::layouts::SharedLayouts;
use rustc_hash::FxHashMap;
use smalti_diag::{Diagnostic, codes};
use smalti_ir::analysis::Reach;
use smalti_ir::{EntitySet, Inst, Kernel, Op, Region, Value};

pub(crate) const BARRIER_BYTES: u32 = 8;

pub(crate) struct Allocation {
    offsets: FxHashMap<Value, u64>,
    /// Allocations whose bytes may have been used before.
    recycled: EntitySet<Value>,
    total: u64,
}

impl Allocation {
    pub fn of(
        kernel: &Kernel,
        reach: &Reach,
        layouts: &SharedLayouts,
        target: Target,
    ) -> Result<Allocation, Diagnostic> {
        let mut allocator = Allocator {
            kernel,
            reach,
            layouts,
            allocation: Allocation {
                offsets: FxHashMap::default(),
                recycled: EntitySet::new(),
                total: 0,
            },
            sizes: Vec::new(),
        };
        allocator.region(kernel.body(), 0);
        for inst in kernel.walk() {
            if let Op::Barriers { count, .. } = *kernel.op(inst) {
                let bytes = count.unwrap_or(1) * BARRIER_BYTES;
                allocator.place(inst, allocator.allocation.total, bytes.into(), BARRIER_BYTES);
            }
        }
        if allocator.allocation.total > target.features().shared_bytes.into() {
            return Err(allocator.too_large(target));
        }
        Ok(allocator.allocation)
    }

    /// Where an allocation or a row of barriers starts, in bytes.
    pub fn offset(&self, root: Value) -> u32 {
        self.offsets[&root] as u32
    }

    pub fn is_recycled(&self, root: Value) -> bool {
        self.recycled.contains(root)
    }

    pub fn total_bytes(&self) -> u32 {
        self.total as u32
    }
}

struct Allocator<'a> {
    kernel: &'a Kernel,
    reach: &'a Reach,
    layouts: &'a SharedLayouts,
    allocation: Allocation,
    sizes: Vec<(u64, Inst)>,
}

impl Allocator<'_> {
    fn region(&mut self, region: Region, mut free: u64) {
        for &inst in self.kernel.insts(region) {
            if let Op::Smem { array } = self.kernel.op(inst) {
                let root = self.kernel.result(inst);
                if free < self.allocation.total || self.reach.is_in_loop(inst) {
                    self.allocation.recycled.insert(root);
                }
                let layout = self.layouts.of(root);
                let bytes = layout.size().saturating_mul(array.dtype.bytes() as u64);
                free = self.place(inst, free, bytes, shared_alignment(layout));
            }
            for inner in self.kernel.op(inst).regions() {
                self.region(inner, free);
                if self.reach.threads(inst).len() > 1 {
                    free = self.allocation.total;
                }
            }
        }
    }

    /// Returns where the allocation ends.
    fn place(&mut self, inst: Inst, free: u64, bytes: u64, alignment: u32) -> u64 {
        let start = free.checked_next_multiple_of(alignment.into()).unwrap_or(u64::MAX);
        let end = start.saturating_add(bytes);
        self.allocation.offsets.insert(self.kernel.result(inst), start);
        self.allocation.total = self.allocation.total.max(end);
        self.sizes.push((bytes, inst));
        end
    }

    fn too_large(mut self, target: Target) -> Diagnostic {
        let (total, limit) = (self.allocation.total, target.features().shared_bytes);
        let message =
            format!("a block needs {total} bytes of shared memory, but {target} has {limit}");
        self.sizes.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let largest = self.sizes.iter().take(4).filter(|(bytes, _)| *bytes >= total / 100);
        let mut error = Diagnostic::error(codes::TOO_MUCH_SHARED_MEMORY, message);
        for &(bytes, inst) in self.sizes.iter().take(1).chain(largest.skip(1)) {
            let label = format!("{bytes} bytes for {}", self.kernel.ty(self.kernel.result(inst)));
            error = error.with_label(self.kernel.span_of(inst).clone(), label);
        }
        let excess = total - u64::from(limit);
        error.with_help(format!("free {excess} bytes, with fewer stages or smaller tiles"))
    }
}
