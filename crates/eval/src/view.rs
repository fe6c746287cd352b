use smalti_ir::Value;
use std::ops::Range;

/// A box within a parameter, an allocation or a row of barriers.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub root: Value,
    /// Which of the root's lives this is: an operation that allocates may run many times.
    pub life: u32,
    /// The thread that made it, if each thread has a root of its own.
    pub owner: Option<u32>,
    /// One for each axis of the root.
    sides: Vec<Side>,
    /// For each axis of the view, the root's axis.
    axes: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Side {
    start: i64,
    size: i64,
    /// The root's size along this axis.
    extent: i64,
    /// Whether a slice may run past the edges.
    is_masked: bool,
}

impl Side {
    /// The positions that the root has.
    fn inside(self) -> Range<i64> {
        self.start.max(0)..(self.start + self.size).min(self.extent)
    }
}

/// How a slice treats one axis, once its start is known.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub start: i64,
    /// `None` drops the axis.
    pub size: Option<u32>,
}

impl View {
    pub fn whole(root: Value, shape: &[u32], is_masked: bool) -> View {
        let side =
            |&size: &u32| Side { start: 0, size: size.into(), extent: size.into(), is_masked };
        let (sides, axes) = (shape.iter().map(side).collect(), (0..shape.len()).collect());
        View { root, life: 1, owner: None, sides, axes }
    }

    /// The error is the axis on which the slice leaves this view.
    pub fn slice(&self, cuts: &[Cut]) -> Result<View, usize> {
        let mut view = View { axes: Vec::new(), ..self.clone() };
        for (axis, (&root_axis, cut)) in self.axes.iter().zip(cuts).enumerate() {
            let (side, size) = (&mut view.sides[root_axis], i64::from(cut.size.unwrap_or(1)));
            if !side.is_masked && (cut.start < 0 || cut.start + size > side.size) {
                return Err(axis);
            }
            side.is_masked &= cut.start == 0 && size == side.size;
            (side.start, side.size) = (side.start + cut.start, size);
            view.axes.extend(cut.size.map(|_| root_axis));
        }
        Ok(view)
    }

    pub fn transpose(&self, permutation: &[u32]) -> View {
        let axes = permutation.iter().map(|&axis| self.axes[axis as usize]).collect();
        View { axes, ..self.clone() }
    }

    pub fn size(&self, axis: usize) -> usize {
        self.sides[self.axes[axis]].size as usize
    }

    /// Where each element is in the root, in the view's row-major order. `None` is past an edge.
    pub fn positions(&self) -> Vec<Option<usize>> {
        let dropped = (0..self.sides.len()).filter(|axis| !self.axes.contains(axis));
        let mut positions = vec![Some(0)];
        for axis in dropped.chain(self.axes.iter().copied()) {
            let stride: i64 = self.sides[axis + 1..].iter().map(|side| side.extent).product();
            let (side, inside) = (self.sides[axis], self.sides[axis].inside());
            let mut longer = Vec::with_capacity(positions.len() * side.size as usize);
            for outer in positions {
                for index in side.start..side.start + side.size {
                    let outer = outer.filter(|_| inside.contains(&index));
                    longer.push(outer.map(|outer| outer + (index * stride) as usize));
                }
            }
            positions = longer;
        }
        positions
    }

    /// The root's coordinates for one of [`View::positions`].
    pub fn coordinates(&self, mut position: usize) -> Vec<usize> {
        let mut coordinates = vec![0; self.sides.len()];
        for (coordinate, side) in coordinates.iter_mut().zip(&self.sides).rev() {
            let extent = side.extent as usize;
            (*coordinate, position) = (position % extent, position / extent);
        }
        coordinates
    }

    pub fn overlaps(&self, other: &View) -> bool {
        let meet = |(a, b): (&Side, &Side)| {
            a.inside().start.max(b.inside().start) < a.inside().end.min(b.inside().end)
        };
        (self.root, self.owner) == (other.root, other.owner)
            && self.sides.iter().zip(&other.sides).all(meet)
    }
}
