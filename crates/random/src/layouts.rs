//! Conversions between any two layouts, bitcasts, and custom primitives, which see the layouts.

use crate::program::{DTYPES, Program};
use smalti::DType;

pub fn generate(p: &mut Program) {
    let mut shape = p
        .pick(&[
            &[128][..],
            &[512],
            &[384],
            &[64, 8],
            &[64, 32],
            &[128, 24],
            &[16, 64],
            &[4, 8, 16],
            &[3, 16, 32],
        ])
        .to_vec();
    let mut dtype = p.pick(DTYPES);
    let view = p.global("in", dtype, &shape);
    let mut tile = p.value(format!("load {view}"));
    for _ in 0..4 {
        tile = match p.rng.u32(..4) {
            0 => {
                let to = p.pick(&[DTYPES, &[DType::I4, DType::U4]].concat());
                let (bits, last) =
                    (shape[shape.len() - 1] * dtype.bits() as usize, shape.len() - 1);
                let is_small = shape.iter().product::<usize>() * dtype.bits() as usize
                    <= 8192 * to.bits() as usize;
                if [dtype, to].contains(&DType::Bool)
                    || !bits.is_multiple_of(to.bits() as usize)
                    || !is_small
                {
                    continue;
                }
                (shape[last], dtype) = (bits / to.bits() as usize, to);
                p.value(format!("bitcast {tile} to {to}"))
            }
            1 if fills_lanes(&shape) => custom(p, &tile, dtype, &shape),
            _ => {
                let layout = layout(p, &shape, false).0;
                p.value(format!("relayout {tile} to {layout}"))
            }
        };
    }
    if dtype.bits() == 4 {
        (tile, dtype) = (p.value(format!("cast {tile} to i8")), DType::I8);
    }
    let output = p.global("inout", dtype, &shape);
    p.line(format!("store {output}, {tile}"));
}

/// The powers of two that divide each axis, as positions.
fn bases(shape: &[usize]) -> Vec<Vec<usize>> {
    let along = |axis: usize| {
        (0..shape[axis].trailing_zeros()).map(move |bit| {
            (0..shape.len()).map(|other| usize::from(other == axis) << bit).collect()
        })
    };
    (0..shape.len()).flat_map(along).collect()
}

fn fills_lanes(shape: &[usize]) -> bool {
    bases(shape).len() >= 7
}

/// A layout, and the elements that it gives each lane if `is_exact`: then it has no padding or replicas.
fn layout(p: &mut Program, shape: &[usize], is_exact: bool) -> (String, usize) {
    let (elements, mut lanes) = (shape.iter().product::<usize>(), bases(shape));
    let mut named = Vec::new();
    match *shape {
        [rows, columns]
            if !is_exact && rows.max(64) * columns.max(8) <= 8192
                || rows % 64 == 0 && columns % 8 == 0 =>
        {
            named.push("wgmma")
        }
        [_] if !is_exact && elements <= 512 => named.extend(["wgmma_row", "wgmma_column"]),
        _ => {}
    }
    named.extend(
        matches!(*shape, [rows, columns] if rows % 8 == 0 && columns % 64 == 0)
            .then_some("wgmma_transposed"),
    );
    named.extend((!is_exact && elements <= 128).then_some("replicated"));
    named.extend(fills_lanes(shape).then_some("strided 1"));
    named.extend(
        (lanes.len() >= 9 && shape[shape.len() - 1].is_multiple_of(4)).then_some("strided 4"),
    );
    if !named.is_empty() && p.rng.bool() {
        return (p.pick(&named).to_owned(), elements / 128);
    }
    p.rng.shuffle(&mut lanes);
    lanes.truncate(if is_exact || elements > 2048 { 7 } else { p.rng.usize(5..=7) });
    lanes.resize(7, vec![0; shape.len()]);
    p.rng.shuffle(&mut lanes);
    (format!("lanes {lanes:?}"), elements / 128)
}

/// Each lane rearranges its own elements in a way that depends on its index, and reads a table.
fn custom(p: &mut Program, tile: &str, dtype: DType, shape: &[usize]) -> String {
    let ((from, count), (to, _)) = (layout(p, shape, true), layout(p, shape, true));
    let data = p.data(DType::U8, &[130, count]);
    let (table, shift) = (p.param("in", data), p.offset(2, 1));
    let [result, own, rows, by] = [(); 4].map(|()| p.name());
    p.line(format!("{result} = custom ({own} = {tile} layout {from}, {rows} = {table}, {by} = {shift}) gives ({dtype}{shape:?} layout {to}) {{"));
    let lane = p.value("lane_index");
    let (turn, row) =
        (p.value(format!("rem {lane}, {count}")), p.value(format!("add {lane}, {by}")));
    let twice = p.value(format!("concat {own}, {own} axis 0"));
    let start = if count <= 16 && p.rng.bool() { turn } else { (count / 2).to_string() };
    let turned = p.value(format!("slice {twice}[{start} +: {count}]"));
    let (low, chosen) = (p.value(format!("and {lane}, 5")), p.name());
    let is_plain = p.value(format!("ne {low}, 1"));
    p.line(format!("{chosen} = if {is_plain} {{ yield {turned} }} else {{"));
    let bytes = p.value(format!("load {rows}[{row}]"));
    let converted = p.value(format!("cast {bytes} to {dtype}"));
    p.line(format!("yield {converted}\n}}\nreturn {chosen}\n}}"));
    result
}
