//! An array, and a chain of view operations that makes a wanted shape of it.

use crate::program::Program;
use smalti::DType;

/// What leads from an array of `shape` to the view.
pub struct Disguise {
    pub shape: Vec<usize>,
    /// Last first. `{}` stands for the source.
    steps: Vec<Step>,
    /// Whether it starts by joining axes, which a declared layout may not allow.
    pub joins: bool,
}

enum Step {
    Text(String),
    Slice { whole: Vec<usize>, part: Vec<usize> },
}

impl Disguise {
    /// It works backwards from `wanted`. With `in_pairs`, the last axis stays fit for 4-bit elements.
    pub fn of(p: &mut Program, wanted: &[usize], most_elements: usize, in_pairs: bool) -> Disguise {
        loop {
            let mut disguise = Disguise { shape: wanted.to_vec(), steps: Vec::new(), joins: false };
            for _ in 0..p.rng.u32(..4) {
                disguise.go_back(p, in_pairs);
            }
            if p.one_in(5) && !disguise.shape.is_empty() {
                disguise.split_an_axis(p, in_pairs);
            }
            if disguise.shape.iter().product::<usize>() <= most_elements
                && disguise.shape.len() <= 7
            {
                return disguise;
            }
        }
    }

    fn go_back(&mut self, p: &mut Program, in_pairs: bool) {
        let (old, rank) = (self.shape.clone(), self.shape.len());
        // Most leave the last axis alone, or TMA would seldom have a part to play.
        let free = if in_pairs || !p.one_in(5) { rank.saturating_sub(1) } else { rank };
        match p.rng.u32(..5) {
            0 => {
                let mut order: Vec<_> = (0..rank).collect();
                p.rng.shuffle(&mut order[..free]);
                order.iter().zip(&old).for_each(|(&axis, &size)| self.shape[axis] = size);
                self.steps.push(Step::Text(format!("transpose {{}} {order:?}")));
            }
            1 => {
                let steps: Vec<_> = (0..rank)
                    .map(|axis| if axis < free { p.pick(&[1, 2, 2, 3]) } else { 1 })
                    .collect();
                for (size, &step) in self.shape.iter_mut().zip(&steps) {
                    *size = *size * step - if p.one_in(4) { step - 1 } else { 0 };
                }
                self.steps.push(Step::Text(format!("stride {{}} {steps:?}")));
            }
            2 if rank > 1 => {
                let axis = p.rng.usize(..rank - 1);
                let inner = self.shape.remove(axis + 1);
                self.shape[axis] *= inner;
                self.steps.push(Step::Text(format!("reshape {{}} to {old:?}")));
            }
            _ if rank > 0 && !in_pairs => {
                self.shape =
                    old.iter().map(|&size| size + p.pick(&[0, 0, size, size, 8, 3])).collect();
                if p.one_in(3) {
                    self.shape.insert(0, p.rng.usize(1..4));
                }
                self.steps.push(Step::Slice { whole: self.shape.clone(), part: old });
            }
            _ if rank > 0 => {
                self.shape[rank - 1] += 32;
                let start = 2 * p.pick(&[0, 1, 16]);
                let index = format!(
                    "{}{} +: {}",
                    ":, ".repeat(rank - 1),
                    p.offset(start, 2),
                    old[rank - 1]
                );
                self.steps.push(Step::Text(format!("slice {{}}[{index}]")));
            }
            _ => {}
        }
    }

    fn split_an_axis(&mut self, p: &mut Program, in_pairs: bool) {
        let (old, axis) = (self.shape.clone(), p.rng.usize(..self.shape.len()));
        let fits = |inner: &usize| {
            old[axis].is_multiple_of(*inner) && (!in_pairs || inner.is_multiple_of(2))
        };
        let inners: Vec<_> = (1..=old[axis]).filter(fits).collect();
        if !inners.is_empty() {
            let inner = p.pick(&inners);
            self.shape.splice(axis..=axis, [old[axis] / inner, inner]);
            self.steps.push(Step::Text(format!("reshape {{}} to {old:?}")));
            self.joins = true;
        }
    }

    /// The view of `array`. In a parameter, the first slice may run past the edges.
    pub fn apply(&self, p: &mut Program, array: &str, mut has_edges: bool) -> String {
        let mut view = array.to_owned();
        for (position, step) in self.steps.iter().rev().enumerate() {
            view = match step {
                Step::Text(text) => p.value(text.replace("{}", &view)),
                Step::Slice { whole, part } => p.view(&view, whole, part, has_edges),
            };
            has_edges &= self.joins && position == 0;
        }
        view
    }

    /// Nothing, or a `layout` clause that suits the array.
    pub fn layout(&self, p: &mut Program, dtype: DType) -> String {
        let (&[.., rows, columns], false) = (&self.shape[..], self.joins || p.rng.bool()) else {
            return String::new();
        };
        let (span, leading) = (p.pick(&[16, 32, 64, 128]), self.shape.len() - 2);
        let (height, width) = (p.pick(&[8, 8, 16]), span * 8 / dtype.bits() as usize);
        if !rows.is_multiple_of(height) || !columns.is_multiple_of(width) {
            return " layout ()".to_owned();
        }
        let order: Vec<_> = (0..leading).chain([1, 0, 2, 3].map(|axis| axis + leading)).collect();
        let by_panels = if p.rng.bool() { format!(", transpose {order:?}") } else { String::new() };
        let swizzle =
            if span > 16 && !p.one_in(4) { format!(", swizzle {span}") } else { String::new() };
        format!(" layout (tile [{height}, {width}]{by_panels}{swizzle})")
    }
}
