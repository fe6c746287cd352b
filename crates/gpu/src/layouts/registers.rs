//! A layout for each tile.
//!
//! Tiles that meet in an elementwise operation or at the edge of a region share a layout, so a
//! constraint on one travels both forwards and backwards. An accumulator demands the wgmma layout.
//! Memory accesses only have preferences, since any layout can be loaded and stored.

use super::CHUNK_BYTES;
use rustc_hash::FxHashMap;
use smalti_ir::analysis::{Facts, View};
use smalti_ir::{EntityRef, Inst, Kernel, Op, SecondaryMap, Space, Type, Value};
use smalti_layout::{RegisterLayout, power_of_two_factor};

pub(crate) struct RegisterLayouts {
    layouts: Vec<RegisterLayout>,
    /// Positions in `layouts`. The default, 0, is the layout of scalars.
    chosen: SecondaryMap<Value, usize>,
}

/// What a group of tiles asks for. Stronger demands are greater.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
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
    Accumulator,
}

impl RegisterLayouts {
    pub fn infer(kernel: &Kernel, facts: &Facts) -> RegisterLayouts {
        let mut groups = Groups((0..kernel.value_count()).map(Value::new).collect());
        let mut members = Vec::new();
        for inst in kernel.walk() {
            groups.join_at(kernel, inst);
            let op = kernel.op(inst);
            let params = op.regions().into_iter().flat_map(|region| kernel.region_params(region));
            let defined = kernel.results(inst).iter().chain(params).copied();
            members.extend(defined.filter(|&value| is_spread(kernel, value)));
        }

        let mut demands: SecondaryMap<Value, Demand> = SecondaryMap::new();
        for inst in kernel.walk() {
            if let Op::Accumulator { .. } = kernel.op(inst) {
                demands[groups.find(kernel.result(inst))] = Demand::Accumulator;
            }
            let Some((reference, holder)) = access(kernel, inst) else { continue };
            members.push(holder);
            let known = &mut demands[groups.find(holder)];
            *known = demand(kernel, facts, reference).max(known.clone());
        }

        let mut layouts = vec![RegisterLayout::scalar()];
        let mut interned = FxHashMap::default();
        let mut chosen = SecondaryMap::new();
        for value in members {
            let (shape, demand) = (kernel.ty(value).shape(), &demands[groups.find(value)]);
            chosen[value] = *interned.entry((shape, demand)).or_insert_with(|| {
                let layout = satisfy(shape, demand);
                layouts.iter().position(|known| *known == layout).unwrap_or_else(|| {
                    layouts.push(layout);
                    layouts.len() - 1
                })
            });
        }
        RegisterLayouts { layouts, chosen }
    }

    /// The layout of a tile or an accumulator.
    pub fn of(&self, value: Value) -> &RegisterLayout {
        &self.layouts[self.chosen[value]]
    }

    /// Whether a load or a store moves the fragments of an accumulator.
    pub fn moves_fragments(&self, kernel: &Kernel, inst: Inst) -> bool {
        let layout = self.of_access(kernel, inst);
        matches!(*layout.layout().shape(), [m, n] if *layout == RegisterLayout::wgmma([m, n]))
    }

    /// The layout in which a load or a store moves its elements.
    pub fn of_access(&self, kernel: &Kernel, inst: Inst) -> &RegisterLayout {
        access(kernel, inst).map_or(&self.layouts[0], |(_, holder)| self.of(holder))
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

/// Whether the value is spread over the lanes' registers.
fn is_spread(kernel: &Kernel, value: Value) -> bool {
    match kernel.ty(value) {
        Type::Tile(array) => !array.shape.is_empty(),
        ty => ty.space() == Some(Space::Accumulator),
    }
}

fn demand(kernel: &Kernel, facts: &Facts, reference: Value) -> Demand {
    let space = kernel.ty(reference).space();
    if space == Some(Space::Accumulator) {
        return Demand::Accumulator;
    }
    let view = View::of(kernel, reference);
    let root = kernel.array(view.root);
    let (last, element_bytes) = (root.shape.len() - 1, root.dtype.bytes() as u32);
    let mut fastest_first: Vec<_> = (0..view.axes.len()).collect();
    fastest_first.sort_by_key(|&axis| std::cmp::Reverse(view.axes[axis]));
    let widest = if view.axes.contains(&last) { CHUNK_BYTES / element_bytes } else { 1 };
    let vector = view
        .start(kernel, facts, last)
        .alignment(widest)
        .min(power_of_two_factor(root.shape[last]));
    Demand::Access { global: space == Some(Space::Global), element_bytes, vector, fastest_first }
}

fn satisfy(shape: &[u32], demand: &Demand) -> RegisterLayout {
    match demand {
        Demand::Accumulator => RegisterLayout::wgmma([shape[0], shape[1]]),
        Demand::Access { element_bytes, vector, fastest_first, .. } => {
            RegisterLayout::strided(shape, fastest_first, *vector, *element_bytes)
        }
        Demand::None => {
            RegisterLayout::strided(shape, &(0..shape.len()).rev().collect::<Vec<_>>(), 1, 4)
        }
    }
}

/// Disjoint sets of values, as a forest of parents.
struct Groups(Vec<Value>);

impl Groups {
    fn find(&mut self, mut value: Value) -> Value {
        while self.0[value.index()] != value {
            let grandparent = self.0[self.0[value.index()].index()];
            self.0[value.index()] = grandparent;
            value = grandparent;
        }
        value
    }

    fn join_at(&mut self, kernel: &Kernel, inst: Inst) {
        let (op, results) = (kernel.op(inst), kernel.results(inst));
        let mut join = |first: &[Value], second: &[Value]| {
            for (&x, &y) in first.iter().zip(second) {
                if is_spread(kernel, x) && is_spread(kernel, y) {
                    let (x, y) = (self.find(x), self.find(y));
                    self.0[x.index()] = y;
                }
            }
        };
        for region in op.regions() {
            join(results, kernel.yields(region));
        }
        match op {
            Op::For { init, body, .. } => {
                join(results, init);
                join(results, &kernel.region_params(*body)[1..]);
            }
            Op::Load { source } => join(results, &[*source]),
            Op::Store { target, value } => join(&[*target], &[*value]),
            op if op.is_elementwise() => op.operands().iter().for_each(|&x| join(results, &[x])),
            _ => {}
        }
    }
}
