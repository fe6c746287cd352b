//! Where arrays lie, and which of a [`Placement`]'s views an address is in.
//!
//! Placed buffers may be neighbours, so an address alone doesn't show that it has left one for the next.
//! The pointer analysis does: each instruction may use only the views that its address can derive from.

use super::Setup;
use crate::program::{Pc, Roots, root};
use crate::{Placement, View, address};
use smalti_diag::{Result, codes};

/// Lower addresses are null pointers with an offset, and no host has higher ones.
const HOST_ADDRESSES: std::ops::Range<u64> = 0x1_0000..1 << 57;

/// A view, ready for questions about addresses.
pub struct Placed<'a> {
    pub view: &'a View,
    pub array: usize,
    pub roots: Roots,
    start: u64,
    extent: u64,
    /// The bytes that lie together, with no gap. Of a view that overlaps itself, that is all of them.
    run: u64,
    /// The size and the stride in bytes of each axis along which the runs repeat, outermost first.
    repeats: Vec<(u64, u64)>,
}

impl<'a> Placed<'a> {
    fn new(view: &'a View, array: usize, start: u64) -> Placed<'a> {
        let (mut run, mut inner, mut repeats) =
            (view.element_bytes, view.element_bytes, Vec::new());
        let extent = view.extent();
        for axis in moving_axes(view) {
            let (size, stride) = (view.shape[axis], view.strides[axis] * view.element_bytes);
            if stride < inner {
                (run, repeats) = (extent, Vec::new());
                break;
            }
            if stride == run && repeats.is_empty() {
                run *= size;
            } else {
                repeats.insert(0, (size, stride));
            }
            inner += (size - 1) * stride;
        }
        Placed { view, array, roots: view.param.map_or(!0, root), start, extent, run, repeats }
    }

    /// Whether its elements have all these bytes of its array.
    #[inline]
    pub fn holds(&self, offset: u64, length: u64) -> bool {
        let mut rest = offset.wrapping_sub(self.view.offset);
        if rest.saturating_add(length) > self.extent {
            return false;
        }
        for &(size, stride) in &self.repeats {
            if rest / stride >= size {
                return false;
            }
            rest %= stride;
        }
        rest + length <= self.run
    }

    fn distance(&self, address: u64) -> u64 {
        let past = address.saturating_add(1).saturating_sub(self.start + self.extent);
        past.max(self.start.saturating_sub(address))
    }

    /// Names the element at an `offset` in its array, which may be outside it.
    pub fn element(&self, offset: u64) -> String {
        let View { name, element_bytes, shape, strides, .. } = self.view;
        let position =
            (offset.wrapping_sub(self.view.offset) as i64).div_euclid(*element_bytes as i64);
        let (mut indices, mut rest) = (vec![0; shape.len()], position);
        let mut axes = moving_axes(self.view);
        // Past the end, the outermost axis goes on counting, even if it has one element.
        if shape.first() == Some(&1) && rest.unsigned_abs() >= self.extent / element_bytes {
            axes.extend((strides[0] >= self.extent / element_bytes && strides[0] > 0).then_some(0));
        }
        for &axis in axes.iter().rev() {
            let stride = strides[axis] as i64;
            (indices[axis], rest) = (rest.div_euclid(stride), rest.rem_euclid(stride));
        }
        match rest {
            0 => format!("element {indices:?} of `{name}`"),
            _ => format!("offset {position} from the start of `{name}`"),
        }
    }

    /// Says what is wrong with bytes that it doesn't hold.
    pub fn stray(&self, offset: u64, length: u64) -> String {
        let View { element_bytes, shape, strides, .. } = self.view;
        let mut bytes =
            (0..length).step_by(*element_bytes as usize).map(|at| offset.wrapping_add(at));
        let element = self.element(bytes.find(|&at| !self.holds(at, 1)).unwrap_or(offset));
        let is_plain = self.extent == element_bytes * shape.iter().product::<u64>();
        match is_plain && moving_axes(self.view).is_sorted_by(|a, b| a > b) {
            true => format!("{element}, whose shape is {shape:?}"),
            false => format!("{element}, whose shape is {shape:?} and strides are {strides:?}"),
        }
    }
}

/// The axes along which the address changes, from the least stride.
fn moving_axes(view: &View) -> Vec<usize> {
    let is_moving = |&axis: &usize| view.shape[axis] > 1 && view.strides[axis] > 0;
    let mut axes: Vec<_> = (0..view.shape.len()).filter(is_moving).collect();
    axes.sort_by_key(|&axis| view.strides[axis]);
    axes
}

impl<'a> Setup<'a> {
    pub(super) fn place_views(&mut self) -> Result<()> {
        let Some(Placement { addresses, views }) = self.options.placement.as_deref() else {
            return Ok(());
        };
        let buffers = &self.launch.buffers;
        let mut spans: Vec<_> =
            addresses.iter().zip(buffers).map(|(&at, it)| (at, it.size())).collect();
        spans.sort_unstable();
        let fits = |it: &View| {
            let size = buffers.get(it.buffer).map(|buffer| buffer.size());
            let is_formed = it.element_bytes > 0 && it.shape.len() == it.strides.len();
            is_formed && size.is_some_and(|size| it.offset.saturating_add(it.extent()) <= size)
        };
        let is_valid = addresses.len() == buffers.len()
            && addresses.iter().all(|it| it.is_multiple_of(16) && HOST_ADDRESSES.contains(it))
            && spans.windows(2).all(|pair| pair[0].1 <= pair[1].0 - pair[0].0)
            && views.iter().all(fits);
        if !is_valid {
            let help =
                "give each buffer its own aligned addresses, and keep each view inside its buffer";
            let message = "the buffers' addresses and views don't suit the launch".into();
            return self.refuse(codes::PARAMETER_MISMATCH, message, help);
        }
        let place = |it: &'a View| {
            Placed::new(it, self.first_buffer() + it.buffer, addresses[it.buffer] + it.offset)
        };
        self.views = views.iter().map(place).collect();
        Ok(())
    }

    /// Whether only views of the array may be used.
    #[inline]
    pub fn is_placed(&self, array: usize) -> bool {
        self.options.placement.is_some() && array >= self.first_buffer()
    }

    pub fn array_start(&self, array: usize) -> u64 {
        match self.options.placement.as_deref().filter(|_| self.is_placed(array)) {
            Some(placement) => placement.addresses[array - self.first_buffer()],
            None => address::array_start(array),
        }
    }

    /// The views that an instruction may use.
    #[inline]
    pub fn views_of(&self, pc: Pc) -> impl Iterator<Item = &Placed<'a>> {
        let roots = self.program.address_roots[pc as usize];
        self.views.iter().filter(move |it| it.view.param.is_none() || it.roots & roots != 0)
    }

    /// The array that an instruction's address is in or has strayed from, and the distance from its start.
    #[inline]
    pub fn array_at(&self, pc: Pc, address: u64) -> Option<(usize, i64)> {
        if self.options.placement.is_none() {
            return address::array_at(address, self.arrays.len());
        }
        if !HOST_ADDRESSES.contains(&address) {
            return None;
        }
        let found =
            |it: &Placed| (it.array, address.wrapping_sub(it.start - it.view.offset) as i64);
        if let Some(inside) = self.views_of(pc).find(|it| it.distance(address) == 0) {
            return Some(found(inside));
        }
        let own = address::array_at(address, self.first_buffer());
        own.or_else(|| self.view_near(pc, address).map(found))
    }

    /// Of the views that an instruction may use, the one that `address` is most likely meant to be in.
    pub fn view_near(&self, pc: Pc, address: u64) -> Option<&Placed<'a>> {
        // Nothing says which view an address from a table is for, unless it is close to one.
        let is_likely =
            |it: &&Placed| it.view.param.is_some() || it.distance(address) <= it.extent.min(16);
        self.views_of(pc).filter(is_likely).min_by_key(|it| it.distance(address))
    }

    /// Names a byte of a placed array, by each view that has it.
    pub fn placed_element(&self, array: usize, offset: u64) -> Option<String> {
        let owners = self.views.iter().filter(|it| it.array == array && it.holds(offset, 1));
        let names: Vec<_> = owners.take(2).map(|it| it.element(offset)).collect();
        match &names[..] {
            [] => None,
            [only] => Some(only.clone()),
            [first, second, ..] => Some(format!("{first} (which is {second})")),
        }
    }
}
