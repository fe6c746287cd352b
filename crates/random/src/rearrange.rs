//! Chains of broadcasts, transposes, slices, reshapes, concatenations and reductions.

use crate::program::{DTYPES, Program};
use smalti::DType;

const MOST_ELEMENTS: usize = 8192;

#[derive(Clone)]
struct Tile {
    name: String,
    shape: Vec<usize>,
}

pub fn generate(p: &mut Program) {
    let dtype = p.dtype(DTYPES);
    let in_warp = !p.is_for_tpu && p.one_in(5);
    if in_warp {
        let chosen = p.rng.u32(..4);
        p.line(format!("warp_map %warp {{\n%is_chosen = eq %warp, {chosen}\nif %is_chosen {{"));
    }
    let mut tile = if !in_warp && p.one_in(4) {
        fragments(p, dtype)
    } else {
        let shape = p.shape(if in_warp { 512 } else { 2048 });
        loaded(p, dtype, shape)
    };
    let in_loop = p.one_in(4);
    if in_loop {
        p.line("for %round = 0 to 2 {");
    }
    for _ in 0..3 {
        tile = step(p, dtype, &tile, if in_warp { MOST_ELEMENTS / 4 } else { MOST_ELEMENTS });
        if p.one_in(3) {
            let other = if !in_warp && tile.shape == [64, 32] {
                fragments(p, dtype)
            } else {
                loaded(p, dtype, tile.shape.clone())
            };
            let choice = loaded(p, DType::Bool, tile.shape.clone());
            tile.name = p.value(format!("select {}, {}, {}", choice.name, tile.name, other.name));
        }
        let output = p.global("inout", dtype, &tile.shape);
        p.line(format!("store {output}, {}", tile.name));
    }
    p.line("}\n".repeat(usize::from(in_loop) + 2 * usize::from(in_warp)));
}

fn loaded(p: &mut Program, dtype: DType, shape: Vec<usize>) -> Tile {
    let view = p.global("in", dtype, &shape);
    Tile { name: p.value(format!("load {view}")), shape }
}

/// A tile that must have the tensor cores' layout.
fn fragments(p: &mut Program, dtype: DType) -> Tile {
    if p.is_for_tpu {
        return loaded(p, dtype, vec![64, 32]);
    }
    let (sum, values) = (p.value("accumulator f32[64, 32]"), loaded(p, DType::F32, vec![64, 32]));
    p.line(format!("store {sum}, {}", values.name));
    let exact = p.value(format!("load {sum}"));
    Tile { name: p.value(format!("cast {exact} to {dtype}")), ..values }
}

fn step(p: &mut Program, dtype: DType, tile: &Tile, most_elements: usize) -> Tile {
    let (Tile { name, shape: old }, mut shape) = (tile, tile.shape.clone());
    let (rank, room) = (old.len(), most_elements / old.iter().product::<usize>());
    let text = match p.rng.u32(..7) {
        0 => {
            let mut permutation: Vec<_> = (0..rank).collect();
            p.rng.shuffle(&mut permutation);
            shape = permutation.iter().map(|&axis| old[axis]).collect();
            format!("transpose {name} {permutation:?}")
        }
        1 if rank > 0 => {
            let mut indices = Vec::new();
            shape.clear();
            for &extent in old {
                let size = p.pick(&[extent, extent, extent.div_ceil(2), extent.min(8), 1]);
                let start = p.rng.usize(..=extent - size);
                let start = p.pick(&[start, start / size * size]);
                let start = p.offset(start as i32, 1);
                let drops = size == 1 && p.rng.bool();
                indices.push(if drops { start } else { format!("{start} +: {size}") });
                shape.extend((!drops).then_some(size));
            }
            format!("slice {name}[{}]", indices.join(", "))
        }
        2 => {
            let elements = old.iter().product::<usize>();
            let factor = p.pick(
                &(1..=elements)
                    .filter(|&factor| elements.is_multiple_of(factor))
                    .collect::<Vec<_>>(),
            );
            shape = p.pick(&[vec![elements], vec![factor, elements / factor]]);
            format!("reshape {name} to {shape:?}")
        }
        3 if rank > 0 && room >= 3 => {
            let axis = p.rng.usize(..rank);
            shape[axis] = p.pick(&[old[axis], old[axis].div_ceil(2), 1]);
            let other = loaded(p, dtype, shape.clone());
            shape[axis] += 2 * old[axis];
            format!("concat {name}, {name}, {} axis {axis}", other.name)
        }
        4 | 5 => {
            let axes: Vec<_> = (0..rank).filter(|_| p.rng.bool()).collect();
            shape = (0..rank).filter(|axis| !axes.contains(axis)).map(|axis| old[axis]).collect();
            let exact: &[_] = match dtype {
                DType::Bool => &["and", "or", "xor"],
                _ if dtype.is_float() => &["min", "max"],
                _ => &["add", "mul", "min", "max", "and", "or", "xor"],
            };
            format!("reduce {} {name} axes {axes:?}", p.pick(exact))
        }
        _ => {
            let (size, new_axis) =
                (p.pick(&[1, 3, 8, 32, 64]).min(room.max(1)), p.rng.usize(..=rank));
            let mut axes: Vec<_> = (0..rank).collect();
            if old.get(new_axis) == Some(&1) {
                shape[new_axis] = size;
            } else if rank < 4 {
                shape.insert(new_axis, size);
                axes[new_axis..].iter_mut().for_each(|axis| *axis += 1);
            }
            format!("broadcast {name} to {shape:?} axes {axes:?}")
        }
    };
    Tile { name: p.value(text), shape }
}
