//! How each asynchronous copy is done: by TMA where its rules allow, by `cp.async` where that
//! has pieces, and else by loads and stores.

mod expand;
mod lanes;
mod multicast;
mod tma;

pub(crate) use tma::{Dimension, TmaCopy};

use crate::Fallback;
use crate::fallback::Obstacle;
use crate::layouts::SharedLayouts;
use crate::{Feature, Target};
use rustc_hash::FxHashMap;
use smalti_ir::analysis::{Facts, Reach, View, allocation_of};
use smalti_ir::{EntitySet, Inst, Kernel, Level, Op, RegisterPlan, Sharing, Space, Value};
use smalti_launch::TensorMap;
use smalti_layout::{MemoryLayout, RegisterLayout};
use tma::{Direction, Request};

pub(crate) enum Method {
    /// With the position of its tensor map. `multicast` says that the blocks share out the boxes.
    Tma { map: usize, copy: Box<TmaCopy>, multicast: bool },
    /// Each lane starts a `cp.async` for every `width` of its elements in this layout.
    Lanes { layout: Box<RegisterLayout>, width: u32 },
}

#[derive(Default)]
pub(crate) struct Copies {
    pub maps: Vec<TensorMap>,
    pub fallbacks: Vec<(Inst, Fallback)>,
    pub has_tma_store: bool,
    /// Whether warps other than the first have copies out of their own.
    pub has_warp_store: bool,
    /// Whether a TMA store may be left in an open group.
    pub has_deferred_store: bool,
    /// The copies that become loads and stores.
    pub expanded: EntitySet<Inst>,
    /// The parameters and allocations that TMA writes.
    written_by_tma: EntitySet<Value>,
    /// The parameters that TMA reads.
    read_by_tma: EntitySet<Value>,
    methods: FxHashMap<Inst, Method>,
}

struct Planner<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    reach: &'a Reach,
    layouts: &'a SharedLayouts,
    target: Target,
    copies: Copies,
}

impl Copies {
    /// The copies that are `expanded` already have only their signals left.
    pub fn plan(
        kernel: &Kernel,
        facts: &Facts,
        reach: &Reach,
        layouts: &SharedLayouts,
        target: Target,
        expanded: EntitySet<Inst>,
    ) -> Copies {
        let copies = Copies { expanded, ..Copies::default() };
        let mut planner = Planner { kernel, facts, reach, layouts, target, copies };
        for inst in kernel.walk() {
            match *kernel.op(inst) {
                _ if planner.copies.expanded.contains(inst) => {}
                Op::CopyIn { source, target, .. } => planner.copy(inst, source, target),
                Op::CopyOut { source, target, .. } => planner.copy(inst, target, source),
                Op::Prefetch { source } => planner.prefetch(inst, source),
                _ => {}
            }
        }
        planner.reconcile_multicasts();
        planner.copies
    }

    /// `None` if the copy was expanded, or is a prefetch that does nothing.
    pub fn method(&self, inst: Inst) -> Option<&Method> {
        self.methods.get(&inst)
    }

    pub fn has_expanded(&self) -> bool {
        !self.expanded.is_empty()
    }

    pub fn is_by_tma(&self, inst: Inst) -> bool {
        matches!(self.method(inst), Some(Method::Tma { .. }))
    }

    /// The indices of a copy that is TMA's gather. They reach the leader through scratch space.
    pub fn gathered_rows(&self, kernel: &Kernel, inst: Inst) -> Option<Value> {
        let Op::CopyIn { rows, .. } = *kernel.op(inst) else { return None };
        rows.filter(|_| self.is_by_tma(inst))
    }

    /// Rewrites the copies that have no method. The kernel needs simplifying afterwards.
    pub fn expand(&self, kernel: &mut Kernel, reach: &Reach, registers: &RegisterPlan) {
        expand::expand_copies(kernel, reach, registers, self);
    }
}

impl Planner<'_> {
    fn copy(&mut self, inst: Inst, global: Value, shared: Value) {
        let kernel = self.kernel;
        let is_load = matches!(kernel.op(inst), Op::CopyIn { .. });
        let written = allocation_of(kernel, if is_load { shared } else { global });
        let (global, shared) = (View::of(kernel, global), View::of(kernel, shared));
        let layout = self.layouts.of(kernel, &shared);
        let obstacle = match self.by_tma(inst, &global, &shared, &layout) {
            Ok(()) => {
                self.copies.has_tma_store |= !is_load;
                self.copies.has_warp_store |= !is_load && self.reach.level(inst) == Level::Warp;
                self.copies.has_deferred_store |=
                    matches!(kernel.op(inst), Op::CopyOut { deferred: true, .. });
                self.copies.written_by_tma.insert(written);
                self.copies.read_by_tma.extend(is_load.then_some(global.root));
                return;
            }
            Err(obstacle) => obstacle,
        };
        let (method, obstacle) = match kernel.op(inst) {
            // The fences for what TMA writes are planned around loads, so this takes only inputs.
            Op::CopyIn { rows: None, sharing, .. }
                if self.target.has(Feature::Tma)
                    && sharing.as_ref().is_none_or(|it| it.partition.is_none())
                    && kernel.is_input(global.root) =>
            {
                (self.by_lanes(inst, &global, &shared, &layout).ok(), obstacle)
            }
            _ if self.target.has(Feature::Tma) => (None, obstacle),
            Op::CopyIn { rows: Some(_), .. } => (None, by_index()),
            Op::CopyIn { .. } => match self.by_lanes(inst, &global, &shared, &layout) {
                Ok(method) => (Some(method), obstacle),
                Err(nearer) => (None, nearer),
            },
            _ => {
                let cause =
                    format!("{}, and cp.async only copies into shared memory", obstacle.cause);
                (None, Obstacle { cause, ..obstacle })
            }
        };
        let instead = match kernel.op(inst) {
            _ if method.is_some() => "cp.async",
            Op::CopyOut { reduce: Some(_), .. } => "loads and atomics",
            _ => "loads and stores",
        };
        self.copies.expanded.extend(method.is_none().then_some(inst));
        self.copies.methods.extend(method.map(|method| (inst, method)));
        self.fall_back(inst, obstacle, instead);
    }

    /// It is planned as a copy into dense rows.
    fn prefetch(&mut self, inst: Inst, source: Value) {
        let (global, dense) = (View::of(self.kernel, source), View::whole(self.kernel, source));
        let layout = MemoryLayout::row_major(&dense.shape);
        if let Err(obstacle) = self.by_tma(inst, &global, &dense, &layout) {
            self.fall_back(inst, obstacle, "no instruction");
        }
    }

    fn fall_back(&mut self, inst: Inst, obstacle: Obstacle, instead: &'static str) {
        self.copies.fallbacks.push((inst, obstacle.into_fallback(self.kernel, inst, instead)));
    }

    fn by_tma(
        &mut self,
        inst: Inst,
        global: &View,
        shared: &View,
        layout: &MemoryLayout,
    ) -> Result<(), Obstacle> {
        let Planner { kernel, facts, target, .. } = *self;
        let need = |feature| {
            if target.has(feature) { Ok(()) } else { Err(Obstacle::lacking(feature, target)) }
        };
        need(Feature::Tma)?;
        let mut multicast = None;
        let direction = match *kernel.op(inst) {
            Op::CopyIn { rows: Some(_), .. } => {
                need(Feature::TmaGather)?;
                Direction::Load { blocks: 1 }
            }
            Op::CopyOut { rows: Some(_), .. } => return Err(by_index()),
            Op::CopyIn { sharing: Some(Sharing { ref axes, partition: Some(_), .. }), .. } => {
                need(Feature::TensorMemory).map_err(|lacking| Obstacle {
                    cause: format!("TMA on {target} can't signal another block's barrier"),
                    ..lacking
                })?;
                if !is_pair(kernel, axes) {
                    return Err(Obstacle {
                        cause: "its blocks are not a pair".to_owned(),
                        fix: "partition across the cluster's first axis, of 2 blocks".to_owned(),
                    });
                }
                Direction::Load { blocks: 1 }
            }
            Op::CopyIn { sharing: Some(Sharing { ref axes, .. }), .. } => {
                multicast = Some(need(Feature::Multicast));
                Direction::Load {
                    blocks: if target.has(Feature::Multicast) {
                        kernel.group_size(axes)
                    } else {
                        1
                    },
                }
            }
            Op::CopyOut { reduce, .. } => Direction::Store { reduce },
            _ => Direction::Load { blocks: 1 },
        };
        let most_bytes = target.features().shared_bytes;
        let request = Request { kernel, facts, direction, global, shared, layout, most_bytes };
        let (map, copy) = match kernel.op(inst) {
            Op::CopyIn { rows: Some(_), .. } => request.plan_gather()?,
            _ => request.plan()?,
        };
        let maps = &mut self.copies.maps;
        let known = maps.iter().position(|known| *known == map);
        let method = Method::Tma {
            map: known.unwrap_or(maps.len()),
            copy: Box::new(copy),
            multicast: matches!(multicast, Some(Ok(()))),
        };
        maps.extend(known.is_none().then_some(map));
        self.copies.methods.insert(inst, method);
        if let Some(Err(obstacle)) = multicast {
            self.fall_back(inst, obstacle, "a whole copy in each block");
        }
        Ok(())
    }
}

fn by_index() -> Obstacle {
    Obstacle {
        cause: "its rows are chosen by index".to_owned(),
        fix: "copy each row with a slice of its own".to_owned(),
    }
}

/// Whether the blocks that differ along these axes are two whose ranks differ in the lowest bit.
fn is_pair(kernel: &Kernel, axes: &[u32]) -> bool {
    let first = (0..3).find(|&axis| kernel.cluster[axis as usize] > 1);
    kernel.group_size(axes) == 2 && first.is_some_and(|axis| axes.contains(&axis))
}

/// The global view of a copy.
pub(crate) fn global_side(kernel: &Kernel, op: &Op) -> Option<Value> {
    let (Op::CopyIn { source, target, .. } | Op::CopyOut { source, target, .. }) = *op else {
        return None;
    };
    Some(if kernel.ty(source).space() == Some(Space::Global) { source } else { target })
}
