//! Tiles: arrays in registers, as their elements in row-major order.

use crate::element::Element;
use std::rc::Rc;

/// In row-major order.
pub(crate) type Tile = Rc<[Element]>;

/// An element of a tile, or of a scalar, which stands for a tile of any shape.
pub(crate) fn element(tile: &[Element], at: usize) -> Element {
    *tile.get(at).unwrap_or(&tile[0])
}

/// The coordinates of a row-major position.
pub(crate) fn coordinates(shape: &[u32], mut position: usize) -> Vec<u32> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        (*coordinate, position) = ((position % size as usize) as u32, position / size as usize);
    }
    coordinates
}
