//! Which elements of its root a view has.
//!
//! A view is a box, with steps, in a row-major array. That array is the root itself, or after a
//! reshape or a swizzle, the elements of an earlier view.

use crate::grid::BlockId;
use smalti_ir::{DmaRange, Shape, Value};
use smalti_tensor::DType;
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

/// Part of a parameter, an allocation or an array of barriers.
#[derive(Debug)]
pub(crate) struct View {
    pub root: Value,
    pub home: Home,
    base: Base,
    /// One for each axis of the base.
    sides: Vec<Side>,
    /// For each axis of the view, the base's axis.
    axes: Vec<usize>,
    /// Whether the kernel's text shows that nothing has been cut from a parameter.
    is_whole_parameter: bool,
    sorted: OnceCell<Vec<usize>>,
}

/// Which of the arrays that one operation makes a root is. A device's parameters have the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Home {
    pub block: BlockId,
    /// The thread that made it, if each thread has its own.
    pub owner: Option<u32>,
    /// How many times the operation has run.
    pub life: u32,
}

/// The row-major array that a view is a box in.
#[derive(Clone, Debug)]
enum Base {
    /// The root's elements, in any shape.
    Root,
    Reshaped(Rc<View>),
    /// With the bytes of a row.
    Swizzled(Rc<View>, usize),
    /// These positions of the root.
    Listed(Rc<[Option<usize>]>),
}

#[derive(Clone, Copy, PartialEq, Debug)]
struct Side {
    start: i64,
    size: i64,
    step: i64,
    /// The base's size along this axis.
    extent: i64,
    /// Whether a slice may run past the edges.
    is_masked: bool,
}

impl Side {
    /// The base's index for one of the side's, unless it is past an edge.
    fn index(self, own: i64) -> Option<usize> {
        let index = self.start + own * self.step;
        (0..self.extent).contains(&index).then_some(index as usize)
    }

    /// The base's indices from the side's first to its last.
    fn span(self) -> Range<i64> {
        self.start.max(0)..(self.start + (self.size - 1) * self.step + 1).min(self.extent)
    }
}

/// How a slice treats one axis, once its start is known.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub start: i64,
    /// `None` drops the axis.
    pub size: Option<u32>,
    /// Whether the start is a constant in the kernel.
    pub is_constant: bool,
}

/// Making views.
impl View {
    pub fn whole(root: Value, shape: &[u32], is_parameter: bool) -> View {
        let side = |&size: &u32| Side {
            start: 0,
            size: size.into(),
            step: 1,
            extent: size.into(),
            is_masked: is_parameter,
        };
        View {
            root,
            home: Home { block: BlockId::default(), owner: None, life: 1 },
            base: Base::Root,
            sides: shape.iter().map(side).collect(),
            axes: (0..shape.len()).collect(),
            is_whole_parameter: is_parameter,
            sorted: OnceCell::new(),
        }
    }

    pub fn at_home(self, home: Home) -> View {
        View { home, ..self }
    }

    /// The same view of another block's memory.
    pub fn in_block(&self, block: BlockId) -> View {
        self.copy().at_home(Home { block, ..self.home })
    }

    /// The error is the axis on which the slice leaves this view.
    pub fn slice(&self, cuts: &[Cut]) -> Result<View, usize> {
        let mut view = self.copy();
        view.axes.clear();
        for (axis, (&base_axis, cut)) in self.axes.iter().zip(cuts).enumerate() {
            let (side, size) = (&mut view.sides[base_axis], i64::from(cut.size.unwrap_or(1)));
            if !side.is_masked && (cut.start < 0 || cut.start + size > side.size) {
                return Err(axis);
            }
            side.is_masked &= cut.is_constant && cut.start == 0 && size == side.size;
            view.is_whole_parameter &= side.is_masked;
            (side.start, side.size) = (side.start + cut.start * side.step, size);
            view.axes.extend(cut.size.map(|_| base_axis));
        }
        Ok(view)
    }

    /// `count` positions from `start` along one axis, wherever those lie.
    pub fn range(&self, axis: usize, start: i64, count: i64) -> View {
        let mut view = View { is_whole_parameter: false, ..self.copy() };
        let side = &mut view.sides[self.axes[axis]];
        (side.start, side.size, side.is_masked) = (side.start + start * side.step, count, false);
        view
    }

    pub fn transpose(&self, permutation: &[u32]) -> View {
        let axes = permutation.iter().map(|&axis| self.axes[axis as usize]).collect();
        View { axes, ..self.copy() }
    }

    pub fn stride(&self, steps: &[u32]) -> View {
        let mut view = View { is_whole_parameter: false, ..self.copy() };
        for (&axis, &step) in self.axes.iter().zip(steps) {
            let side = &mut view.sides[axis];
            side.size = (side.size as u64).div_ceil(step.into()) as i64;
            side.step = if side.size > 1 { side.step * i64::from(step) } else { 1 };
            side.is_masked = false;
        }
        view
    }

    pub fn reshape(self: Rc<Self>, shape: &[u32]) -> View {
        let is_whole = |side: &Side| (side.start, side.size, side.step) == (0, side.extent, 1);
        let is_all_of_root = matches!(self.base, Base::Root)
            && self.axes.iter().copied().eq(0..self.sides.len())
            && self.sides.iter().all(is_whole);
        match is_all_of_root {
            true => View::whole(self.root, shape, self.is_whole_parameter).at_home(self.home),
            false => self.over(Base::Reshaped(self.clone()), shape),
        }
    }

    pub fn swizzle(self: Rc<Self>, bytes: u32) -> View {
        self.over(Base::Swizzled(self.clone(), bytes as usize), &self.shape())
    }

    /// A view of one axis, with the elements at these row-major positions of this one.
    pub fn pick(&self, picks: &[Option<usize>]) -> View {
        let positions = picks.iter().map(|&pick| self.position(pick?)).collect();
        self.over(Base::Listed(positions), &[picks.len() as u32])
    }

    fn over(&self, base: Base, shape: &[u32]) -> View {
        View { base, ..View::whole(self.root, shape, false).at_home(self.home) }
    }

    pub fn copy(&self) -> View {
        let (base, sides, axes) = (self.base.clone(), self.sides.clone(), self.axes.clone());
        View { base, sides, axes, sorted: OnceCell::new(), ..*self }
    }
}

/// Finding elements.
impl View {
    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|&axis| self.sides[axis].size as u32).collect()
    }

    /// Where each element is in the root, in the view's row-major order. `None` is past an edge.
    pub fn positions(&self) -> Vec<Option<usize>> {
        let mut positions = vec![Some(0)];
        for axis in self.slowest_first() {
            let (side, pitch) = (self.sides[axis], self.pitch(axis));
            let mut longer = Vec::with_capacity(positions.len() * side.size as usize);
            for outer in positions {
                longer.extend((0..side.size).map(|own| Some(outer? + side.index(own)? * pitch)));
            }
            positions = longer;
        }
        if !matches!(self.base, Base::Root) {
            positions.iter_mut().for_each(|at| *at = at.and_then(|at| self.in_root(at)));
        }
        positions
    }

    pub fn passes_an_edge(&self) -> bool {
        self.positions().contains(&None)
    }

    /// How many positions of a TPU's padding follow the view along one of its axes.
    pub fn padding(&self, axis: usize, dtype: DType) -> i64 {
        let (axis, shape) = (self.axes[axis], self.sides.iter().map(|side| side.extent as u32));
        let Side { start, size, step, extent, .. } = self.sides[axis];
        let tile = DmaRange::tile(dtype, &shape.collect::<Shape>(), axis);
        match matches!(self.base, Base::Root) && step == 1 && start + size == extent {
            true => (-extent).rem_euclid(tile.into()),
            false => 0,
        }
    }

    pub fn is_wholly_outside(&self) -> bool {
        self.bounds().is_some_and(|sides| sides.iter().any(|side| side.span().is_empty()))
    }

    /// One of [`View::positions`].
    fn position(&self, mut rest: usize) -> Option<usize> {
        let mut in_base = 0;
        for axis in self.slowest_first().rev() {
            let (side, size) = (self.sides[axis], self.sides[axis].size as usize);
            in_base += side.index(rest.checked_rem(size)? as i64)? * self.pitch(axis);
            rest /= size;
        }
        self.in_root(in_base)
    }

    fn in_root(&self, in_base: usize) -> Option<usize> {
        match &self.base {
            Base::Root => Some(in_base),
            Base::Reshaped(source) => source.position(in_base),
            Base::Swizzled(source, bytes) => {
                let shape = source.shape();
                let (rows, columns) =
                    (shape[shape.len() - 2] as usize, shape[shape.len() - 1] as usize);
                let (row, column, chunks) =
                    (in_base / columns % rows, in_base % columns, bytes / 16);
                let width = columns / chunks;
                let chunk = (column / width) ^ (row * bytes / 128 % chunks);
                source.position(in_base - column + chunk * width + column % width)
            }
            Base::Listed(positions) => positions[in_base],
        }
    }

    /// The base's axes: those that slices have dropped, and then the view's.
    fn slowest_first(&self) -> impl DoubleEndedIterator<Item = usize> {
        let dropped = (0..self.sides.len()).filter(|axis| !self.axes.contains(axis));
        dropped.chain(self.axes.iter().copied())
    }

    fn pitch(&self, axis: usize) -> usize {
        self.sides[axis + 1..].iter().map(|side| side.extent as usize).product()
    }
}

/// Comparing views of one root.
impl View {
    /// Whether they have the same elements in the same order, in whichever blocks.
    pub fn matches(&self, other: &View) -> bool {
        let are_boxes = matches!((&self.base, &other.base), (Base::Root, Base::Root));
        self.root == other.root
            && (are_boxes && (&self.sides, &self.axes) == (&other.sides, &other.axes)
                || self.shape() == other.shape() && self.positions() == other.positions())
    }

    pub fn shares_an_element(&self, other: &View) -> bool {
        if let (Some(own), Some(others)) = (self.bounds(), other.bounds())
            && own.iter().map(|side| side.extent).eq(others.iter().map(|side| side.extent))
        {
            let meet = |(a, b): (&Side, &Side)| {
                a.span().start.max(b.span().start) < a.span().end.min(b.span().end)
            };
            if !own.iter().zip(others).all(meet) {
                return false;
            }
            if self.fills_its_bounds() && other.fills_its_bounds() {
                return true;
            }
        }
        let (own, others) = (self.sorted(), other.sorted());
        let are_apart = own.last() < others.first() || others.last() < own.first();
        !are_apart && own.iter().any(|at| others.binary_search(at).is_ok())
    }

    /// Row-major positions of the root, among which are all its elements.
    pub fn reach(&self) -> Range<usize> {
        let Some(sides) = self.bounds() else {
            let sorted = self.sorted();
            return sorted
                .first()
                .zip(sorted.last())
                .map_or(0..0, |(&first, last)| first..last + 1);
        };
        if self.is_wholly_outside() {
            return 0..0;
        }
        let corner = |index: fn(Range<i64>) -> i64| {
            sides.iter().fold(0, |outer, side| outer * side.extent + index(side.span())) as usize
        };
        corner(|span| span.start)..corner(|span| span.end - 1) + 1
    }

    /// A box in the root that has all its elements.
    fn bounds(&self) -> Option<&[Side]> {
        match &self.base {
            Base::Root => Some(&self.sides),
            Base::Reshaped(source) | Base::Swizzled(source, _) => source.bounds(),
            Base::Listed(_) => None,
        }
    }

    fn fills_its_bounds(&self) -> bool {
        matches!(self.base, Base::Root) && self.sides.iter().all(|side| side.step == 1)
    }

    fn sorted(&self) -> &[usize] {
        self.sorted.get_or_init(|| {
            let mut positions: Vec<_> = self.positions().into_iter().flatten().collect();
            positions.sort_unstable();
            positions
        })
    }
}
