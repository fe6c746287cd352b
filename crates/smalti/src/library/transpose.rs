//! Any permutation of an array's axes.

use super::tiling::{build_for_any_type, check_pairs, own_tile, tile_of};
use crate::{Builder, DType, Diagnostic, Element, Kernel, Result};
use smalti_diag::codes;

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("transpose.rs"));

/// Of a tile: 64 × 64 elements of 32 bits.
const TILE_BYTES: usize = 16 << 10;
const TILE_ELEMENTS: usize = 4096;

/// The array `y` whose axis `i` is axis `permutation[i]` of `x`, which has `shape`.
///
/// It takes every type but `F64`. With 4 bits, the last axes of `x` and `y` must have even sizes.
/// Each block's tile has long runs in both arrays, and is rearranged in shared memory.
pub fn transpose(dtype: DType, shape: &[usize], permutation: &[usize]) -> Result<Kernel> {
    check_permutation(shape.len(), permutation)?;
    check_pairs(dtype, "x", shape)?;
    check_pairs(dtype, "y", &permuted(shape, permutation))?;
    build_for_any_type!("transpose", dtype, trace((shape, permutation)))
}

pub(super) fn check_permutation(rank: usize, permutation: &[usize]) -> Result<()> {
    if permutation.len() != rank || !(0..rank).all(|axis| permutation.contains(&axis)) {
        let message = format!("{permutation:?} is no order of the axes of `x`, which has {rank}");
        let help = format!("name each of {:?} once", Vec::from_iter(0..rank));
        return Err(Diagnostic::error(codes::BAD_SETTING, message).with_help(help).into());
    }
    Ok(())
}

fn trace<T: Element>(k: &Builder, (shape, permutation): (&[usize], &[usize])) {
    let (x, y) = (k.input::<T>("x", shape), k.output::<T>("y", permuted(shape, permutation)));
    if shape.contains(&0) {
        return;
    }
    let (shape, order) = fewest_axes(shape, permutation);
    let (x, y) = (x.reshape(&shape), y.reshape(permuted(&shape, &order)));
    let elements = TILE_ELEMENTS.min(TILE_BYTES / T::DTYPE.bytes());
    let tile = tile_of(&shape, &[&Vec::from_iter(0..shape.len()), &order], elements);
    let position = own_tile(k, &shape, &tile);

    let moved = x.tile(&tile, &position[..]).load().transpose(&order);
    y.tile(permuted(&tile, &order), &permuted(&position, &order)[..]).store(moved);
}

pub(super) fn permuted<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis]).collect()
}

/// The same transposition, without axes of size 1, and with neighbours that stay together joined.
fn fewest_axes(shape: &[usize], permutation: &[usize]) -> (Vec<usize>, Vec<usize>) {
    // Each run is its first and last axes in `x`, and its size. They are in the order of `y`.
    let mut runs: Vec<(usize, usize, usize)> = Vec::new();
    for &axis in permutation.iter().filter(|&&axis| shape[axis] > 1) {
        let before = (0..axis).rfind(|&other| shape[other] > 1);
        match runs.last_mut() {
            Some((_, last, size))
                if before == Some(*last) && size.saturating_mul(shape[axis]) < 1 << 31 =>
            {
                (*last, *size) = (axis, *size * shape[axis]);
            }
            _ => runs.push((axis, axis, shape[axis])),
        }
    }
    if runs.is_empty() {
        return (vec![1], vec![0]);
    }
    let mut in_x = runs.clone();
    in_x.sort();
    let order = runs.iter().map(|run| in_x.partition_point(|other| other < run)).collect();
    (in_x.iter().map(|&(_, _, size)| size).collect(), order)
}
