//! The kernels that only move elements.

use super::{LANES, SUBLANES};
use crate::library::gather::{GatherMode, Shapes};
use crate::library::tiling::{build_for_any_type, own_tile, product};
use crate::library::transpose::{check_permutation, permuted};
use crate::{Builder, DType, Element, Kernel, Ref, Result, Scalar};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("moves.rs"));

/// How many vector registers a tile may fill before it stops growing: 1 MiB of words.
const TILE_REGISTERS: usize = 256;

/// As the [GPU's](crate::library::gather), for types of up to 32 bits. Each block holds all of the
/// gathered axis in vector memory.
#[doc(alias = "take_along_axis")]
pub fn gather(dtype: DType, shape: &[usize], index_shape: &[usize], axis: isize) -> Result<Kernel> {
    gather_with(dtype, shape, index_shape, axis, GatherMode::Raise)
}

/// As [`gather`], with a choice of what an index that is out of range does.
pub fn gather_with(
    dtype: DType,
    shape: &[usize],
    index_shape: &[usize],
    axis: isize,
    mode: GatherMode,
) -> Result<Kernel> {
    let shapes = Shapes::new(shape, index_shape, axis, mode)?;
    build_for_any_type!("gather", dtype, trace_gather(&shapes))
}

/// As the [GPU's](crate::library::transpose), for types of up to 32 bits.
pub fn transpose(dtype: DType, shape: &[usize], permutation: &[usize]) -> Result<Kernel> {
    check_permutation(shape.len(), permutation)?;
    build_for_any_type!("transpose", dtype, trace_transpose((shape, permutation)))
}

fn trace_gather<T: Element>(k: &Builder, shapes: &Shapes) {
    let (x, indices) = (k.input::<T>("x", shapes.x), k.input::<i32>("indices", shapes.indices));
    let (y, axes) = (k.output::<T>("y", &shapes.y), Vec::from_iter(0..shapes.y.len()));
    if shapes.y.contains(&0) || shapes.x.contains(&0) {
        return;
    }
    let with_whole_axis = |tile: &[usize]| {
        let mut sides = tile.to_vec();
        sides[shapes.axis] = shapes.x[shapes.axis];
        sides
    };
    // Along the gathered axis, a longer tile takes no more of `x`.
    let tile =
        tile_of(&shapes.y, &[&axes], |tile| [registers(tile), registers(&with_whole_axis(tile))]);
    let mut position = own_tile(k, &shapes.y, &tile);
    let (y, picks) = (window(k, y, &tile, &position), window(k, indices, &tile, &position));

    position[shapes.axis] = k.constant(0);
    let sides = with_whole_axis(&tile);
    let (part, picks) = (window(k, x, &sides, &position), picks.load().broadcast(&tile, &axes));
    let out_of_range = shapes.guard(k, picks);
    y.store(match part.shape() == sides {
        true => part.gather(picks, shapes.axis, out_of_range),
        false => part.load().broadcast(sides, &axes).gather(picks, shapes.axis, out_of_range),
    });
}

fn trace_transpose<T: Element>(k: &Builder, (shape, order): (&[usize], &[usize])) {
    let (x, y) = (k.input::<T>("x", shape), k.output::<T>("y", permuted(shape, order)));
    if shape.contains(&0) {
        return;
    }
    let axes = Vec::from_iter(0..shape.len());
    let tile = tile_of(shape, &[&axes, order], |tile| {
        [registers(tile), registers(&permuted(tile, order))]
    });
    let position = own_tile(k, shape, &tile);
    let moved = window(k, x, &tile, &position).load().transpose(order);
    window(k, y, &permuted(&tile, order), &permuted(&position, order)).store(moved);
}

/// The window at a tile's position, except along the axes where the array has size 1.
fn window<'k, T: Element>(
    k: &'k Builder,
    array: Ref<'k, T>,
    tile: &[usize],
    position: &[Scalar<'k>],
) -> Ref<'k, T> {
    let along =
        |(axis, size)| if size == 1 { (1, k.constant(0)) } else { (tile[axis], position[axis]) };
    let (sides, at): (Vec<_>, Vec<_>) = array.shape().into_iter().enumerate().map(along).unzip();
    array.tile(sides, &at[..]).window()
}

/// A tile of `shape` that suits the registers when its axes are in each of `orders`. It doubles along
/// each axis, innermost first, until that would take one of its `sizes` further over the limit.
fn tile_of(
    shape: &[usize],
    orders: &[&[usize]],
    sizes: impl Fn(&[usize]) -> [usize; 2],
) -> Vec<usize> {
    let mut tile = vec![1; shape.len()];
    for (&axis, unit) in orders.iter().flat_map(|order| order.iter().rev().zip([LANES, SUBLANES])) {
        tile[axis] = tile[axis].max(unit).min(shape[axis]);
    }
    for axis in (0..shape.len()).rev() {
        while tile[axis] < shape[axis] {
            let mut longer = tile.clone();
            longer[axis] = shape[axis].min(2 * tile[axis]);
            if sizes(&longer)
                .into_iter()
                .zip(sizes(&tile))
                .any(|(new, old)| new > old.max(TILE_REGISTERS))
            {
                break;
            }
            tile = longer;
        }
    }
    tile
}

fn registers(tile: &[usize]) -> usize {
    let units = [LANES, SUBLANES].into_iter().chain(std::iter::repeat(1));
    product(
        &tile.iter().rev().zip(units).map(|(size, unit)| size.div_ceil(unit)).collect::<Vec<_>>(),
    )
}
