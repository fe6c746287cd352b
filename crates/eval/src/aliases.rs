//! Arrays that lie in the bytes of one allocation.

use crate::view::View;
use smalti_ir::{Op, Step, Value, Verified};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

/// Every alias, and every allocation that has one.
pub(crate) struct Aliases(BTreeMap<Value, Placement>);

pub(crate) struct Placement {
    pub allocation: Value,
    pub bytes: Range<usize>,
    bits: usize,
    /// With a declared layout, where each element is, in elements from the allocation's start.
    pub slots: Option<Vec<usize>>,
}

impl Aliases {
    pub fn of(kernel: &Verified) -> Aliases {
        let mut placements = BTreeMap::new();
        for inst in kernel.walk() {
            let &Op::Alias { source, offset, .. } = kernel.op(inst) else { continue };
            for (root, offset) in [(source, 0), (kernel.result(inst), offset as usize)] {
                placements
                    .entry(root)
                    .or_insert_with(|| Placement::new(kernel, root, source, offset));
            }
        }
        Aliases(placements)
    }

    pub fn placement(&self, root: Value) -> Option<&Placement> {
        self.0.get(&root)
    }

    /// The arrays that have some of this one's bytes, but can't see what it writes there.
    pub fn rivals(&self, root: Value) -> impl Iterator<Item = Value> {
        let own = &self.0[&root];
        let is_rival = move |&(&other, placed): &(&Value, &Placement)| {
            other != root && own.meets(placed) && (own.slots.is_none() || placed.slots.is_none())
        };
        self.0.iter().filter(is_rival).map(|(&other, _)| other)
    }

    /// Whether two views may have a bit in common.
    pub fn overlap(&self, a: &View, b: &View) -> bool {
        if (a.home.block, a.home.owner) != (b.home.block, b.home.owner) {
            return false;
        }
        if a.root == b.root {
            return a.shares_an_element(b);
        }
        let (Some(first), Some(second)) = (self.placement(a.root), self.placement(b.root)) else {
            return false;
        };
        first.meets(second)
            && match (first.nibbles(a), second.nibbles(b)) {
                (Some(own), Some(others)) => !own.is_disjoint(&others),
                (Some(nibbles), None) => second.has_any(&nibbles),
                (None, Some(nibbles)) => first.has_any(&nibbles),
                (None, None) => true,
            }
    }
}

impl Placement {
    fn new(kernel: &Verified, root: Value, allocation: Value, offset: usize) -> Placement {
        let array = kernel.array(root);
        let bits = array.dtype.bits() as usize;
        let slots = kernel.declared_layouts().steps(root).map(|steps| {
            let as_stored = steps.iter().fold(View::whole(root, &array.shape, false), after);
            let mut slots = vec![0; array.elements() as usize];
            for (slot, element) in as_stored.positions().into_iter().flatten().enumerate() {
                slots[element] = offset * 8 / bits + slot;
            }
            slots
        });
        Placement { allocation, bytes: offset..offset + array.bytes() as usize, bits, slots }
    }

    fn meets(&self, other: &Placement) -> bool {
        self.allocation == other.allocation
            && self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end)
    }

    /// The halves of bytes that a view has, if the layout is declared.
    fn nibbles(&self, view: &View) -> Option<BTreeSet<usize>> {
        let (slots, each) = (self.slots.as_ref()?, self.bits / 4);
        let of_element = |at: usize| slots[at] * each..(slots[at] + 1) * each;
        Some(view.positions().into_iter().flatten().flat_map(of_element).collect())
    }

    fn has_any(&self, nibbles: &BTreeSet<usize>) -> bool {
        nibbles.range(2 * self.bytes.start..2 * self.bytes.end).next().is_some()
    }
}

fn after(view: View, step: &Step) -> View {
    match step {
        Step::Transpose(permutation) => view.transpose(permutation),
        Step::Reshape(shape) => Rc::new(view).reshape(shape),
        Step::Swizzle(bytes) => Rc::new(view).swizzle(*bytes),
        Step::Tile(tile) => {
            let shape = view.shape();
            let (leading, tiled) = shape.split_at(shape.len() - tile.len());
            let halves = tiled.iter().zip(tile).flat_map(|(size, &side)| [size / side, side]);
            let split: Vec<_> = leading.iter().copied().chain(halves).collect();
            // The axes within a tile move behind all the others.
            let mut order: Vec<_> = (0..split.len() as u32).collect();
            order.sort_by_key(|&axis| {
                axis.checked_sub(leading.len() as u32).is_some_and(|n| n % 2 == 1)
            });
            Rc::new(view).reshape(&split).transpose(&order)
        }
    }
}
