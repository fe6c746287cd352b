//! A layout for each tile.
//!
//! Tiles that meet in an elementwise operation or at the edge of a region form a group with one
//! layout. The tensor cores demand the wgmma layout. Memory accesses only have preferences, since
//! any layout can be loaded and stored. Groups are settled strongest demand first, and each choice
//! then travels both ways through broadcasts, reductions, transposes and slices, so that they move
//! nothing between lanes. Where two choices meet and disagree, that operation converts.

use super::CHUNK_BYTES;
use super::groups::Groups;
use super::link::{Link, links_of};
use rustc_hash::FxHashMap;
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{Inst, Kernel, Op, SecondaryMap, Space, Value};
use smalti_layout::{RegisterLayout, power_of_two_factor};
use std::cmp::Reverse;

pub(crate) struct RegisterLayouts {
    groups: Groups,
    /// By each group's representative.
    chosen: FxHashMap<Value, RegisterLayout>,
    scalar: RegisterLayout,
}

/// What a group of tiles asks for. Stronger demands are greater.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Default)]
enum Demand {
    #[default]
    None,
    /// Coalescing matters more in global memory, and there the widest elements decide.
    Access {
        global: bool,
        element_bytes: u32,
        vector: u32,
        fastest_first: Vec<usize>,
    },
    TensorCores,
}

impl RegisterLayouts {
    pub fn infer(kernel: &Kernel, facts: &Facts) -> RegisterLayouts {
        let groups = Groups::of(kernel);
        let mut order = groups.representatives().to_vec();
        let mut demands: SecondaryMap<Value, Demand> = SecondaryMap::new();
        let mut links: SecondaryMap<Value, Vec<Link>> = SecondaryMap::new();
        for inst in kernel.walk() {
            if let Some((holder, demand)) = demand_of(kernel, facts, inst) {
                let group = groups.representative(holder);
                demands[group] = demand.max(demands[group].clone());
                order.push(group);
            }
            for (from, link) in links_of(kernel, inst) {
                links[groups.representative(from)].push(link);
            }
        }
        // A large tile's layout can be projected onto a small one, but not the other way round.
        let strength = |group: Value| {
            (demands[group] == Demand::TensorCores, kernel.array(group).elements(), &demands[group])
        };
        order.sort_by_key(|&group| Reverse(strength(group)));

        let mut chosen = FxHashMap::default();
        for seed in order {
            if chosen.contains_key(&seed) {
                continue;
            }
            chosen.insert(seed, satisfy(kernel.ty(seed).shape(), &demands[seed]));
            let mut settled = vec![seed];
            while let Some(from) = settled.pop() {
                for link in &links[from] {
                    let to = groups.representative(link.to);
                    if !chosen.contains_key(&to) && accepts(&demands[to], link) {
                        chosen.insert(to, chosen[&from].mapped(kernel.ty(to).shape(), &link.axes));
                        settled.push(to);
                    }
                }
            }
        }
        RegisterLayouts { groups, chosen, scalar: RegisterLayout::scalar() }
    }

    /// The layout of a tile or an accumulator.
    pub fn of(&self, value: Value) -> &RegisterLayout {
        self.chosen.get(&self.groups.representative(value)).unwrap_or(&self.scalar)
    }

    /// Whether a load or a store moves the fragments of an accumulator.
    pub fn moves_fragments(&self, kernel: &Kernel, inst: Inst) -> bool {
        let layout = self.of_access(kernel, inst);
        matches!(*layout.layout().shape(), [m, n] if *layout == RegisterLayout::wgmma([m, n]))
    }

    /// The layout in which a load or a store moves its elements.
    pub fn of_access(&self, kernel: &Kernel, inst: Inst) -> &RegisterLayout {
        access(kernel, inst).map_or(&self.scalar, |(_, holder)| self.of(holder))
    }
}

/// A conversion costs less than going across the rows of global memory.
fn accepts(demand: &Demand, link: &Link) -> bool {
    match demand {
        Demand::TensorCores => false,
        Demand::Access { global: true, .. } => link.axes.iter().flatten().is_sorted(),
        _ => true,
    }
}

/// For a load or store of more than a scalar: its reference, and the value whose layout it uses.
fn access(kernel: &Kernel, inst: Inst) -> Option<(Value, Value)> {
    let (reference, tile) = match *kernel.op(inst) {
        Op::Load { source } => (source, kernel.result(inst)),
        Op::Store { target, value } => (target, value),
        _ => return None,
    };
    // A fill has no tile, so the reference stands in for one.
    let holder = if kernel.ty(tile).is_scalar() { reference } else { tile };
    (!kernel.ty(reference).shape().is_empty()).then_some((reference, holder))
}

fn demand_of(kernel: &Kernel, facts: &Facts, inst: Inst) -> Option<(Value, Demand)> {
    match *kernel.op(inst) {
        Op::Accumulator { .. } => return Some((kernel.result(inst), Demand::TensorCores)),
        Op::Mma { a, .. } if kernel.ty(a).space().is_none() => {
            return Some((a, Demand::TensorCores));
        }
        _ => {}
    }
    let (reference, holder) = access(kernel, inst)?;
    let space = kernel.ty(reference).space().filter(|&space| space != Space::Accumulator)?;
    let view = View::of(kernel, reference);
    let root = kernel.array(view.root);
    let (last, element_bytes) = (root.shape.len() - 1, root.dtype.bytes() as u32);
    let mut fastest_first: Vec<_> = (0..view.axes.len()).collect();
    fastest_first.sort_by_key(|&axis| Reverse(view.axes[axis]));
    let widest = if view.axes.contains(&last) { CHUNK_BYTES / element_bytes } else { 1 };
    let vector = view
        .start(kernel, facts, last)
        .alignment(widest)
        .min(power_of_two_factor(root.shape[last]));
    Some((
        holder,
        Demand::Access { global: space == Space::Global, element_bytes, vector, fastest_first },
    ))
}

fn satisfy(shape: &[u32], demand: &Demand) -> RegisterLayout {
    match demand {
        Demand::TensorCores => RegisterLayout::wgmma([shape[0], shape[1]]),
        Demand::Access { element_bytes, vector, fastest_first, .. } => {
            RegisterLayout::strided(shape, fastest_first, *vector, *element_bytes)
        }
        Demand::None => {
            RegisterLayout::strided(shape, &(0..shape.len()).rev().collect::<Vec<_>>(), 1, 4)
        }
    }
}
