//! Pictures of which lane holds which element.

use crate::text::{count, links, shape};
use maud::{Markup, html};
use smalti_gpu::describe::{Description, TileLayout};
use smalti_layout::{Coords, RegisterLayout};
use std::collections::BTreeSet;

/// The most cells in a picture, and in one of its panels along each side.
const CELLS: u32 = 512;
const PANEL: [usize; 2] = [16, 32];

/// The corner of a tile in which every lane's first elements lie.
struct Corner {
    sizes: Coords,
    /// How many neighbours along the last axis one lane holds. They share a cell.
    run: u32,
}

impl Corner {
    fn of(layout: &RegisterLayout) -> Corner {
        let (shape, lanes) = (layout.layout().shape(), layout.lane_bases());
        let steps =
            |axis: usize| lanes.iter().map(move |basis| basis[axis]).filter(|&step| step > 0);
        let last = shape.len() - 1;
        let run = steps(last).min().unwrap_or(shape[last]).min(shape[last]);
        let reach = |axis: usize| steps(axis).max().map_or(1, |step| 2 * step).min(shape[axis]);
        let mut corner = Corner { sizes: (0..shape.len()).map(reach).collect(), run };
        corner.sizes[last] = corner.sizes[last].max(run);
        // A narrow pattern is shown twice, so that its repeat can be seen.
        if corner.sizes[last] <= 4 * run {
            corner.sizes[last] = (2 * corner.sizes[last]).min(shape[last]);
        }
        while corner.cells() > CELLS {
            let axis = corner.sizes.iter().position(|&size| size > 1).unwrap_or(last);
            corner.sizes[axis] = corner.sizes[axis].div_ceil(2);
        }
        corner
    }

    fn cells(&self) -> u32 {
        self.sizes.iter().product::<u32>().div_ceil(self.run)
    }

    /// Each row's position along the axes before the last.
    fn rows(&self) -> Vec<Coords> {
        self.sizes[..self.sizes.len() - 1].iter().fold(vec![Coords::new()], |rows, &size| {
            let longer = |row: &Coords, at: u32| row.iter().copied().chain([at]).collect();
            rows.iter().flat_map(|row| (0..size).map(move |at| longer(row, at))).collect()
        })
    }
}

fn panel(layout: &RegisterLayout, rows: &[Coords], columns: &[u32], run: u32) -> Markup {
    let words = |row: &[u32]| row.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    html! { table.cells {
        tr { th {} @for column in columns { th { (column) } } }
        @for row in rows { tr {
            th { (words(row)) }
            @for &column in columns {
                @let position = [&row[..], &[column]].concat();
                @let (lane, register) = layout.holder(&position);
                td class={ "w" (lane / 32) " s" (lane % 4) } data-lane=(lane) data-tip={
                    "[" (words(&position)) "]" @if run > 1 { ", the first of " (run) } "\nlane " (lane % 32)
                    " of warp " (lane / 32) ", as its element " (register)
                } { (lane) }
            }
        } }
    } }
}

fn card(number: usize, tile: &TileLayout) -> Markup {
    let (layout, corner) = (&tile.layout, Corner::of(&tile.layout));
    let (rows, whole) = (corner.rows(), layout.layout().shape());
    let columns: Vec<_> = (0..corner.sizes[whole.len() - 1]).step_by(corner.run as usize).collect();
    let types: BTreeSet<_> = tile.uses.iter().map(|it| it.1.as_str()).collect();
    html! { figure.card.layout id={ "layout-" (number) } {
        figcaption {
            span.tag { "L" (number) }
            b { (types.into_iter().collect::<Vec<_>>().join(", ")) }
            span.detail {
                (count(layout.registers(), "element")) " in each of " (count(tile.lanes, "lane"))
                @if layout.is_padded() { ", with padding" }
                @if tile.replicas > 1 { ". Each element is in " (tile.replicas) " lanes, of which the first is shown" }
                @if corner.run > 1 { ". A cell is " (corner.run) " neighbours" }
                @if corner.sizes[..] != *whole { ". This is the first " (shape(&corner.sizes)) }
                "."
            }
        }
        div.panels {
            @for rows in rows.chunks(PANEL[0]) { @for columns in columns.chunks(PANEL[1]) {
                (panel(layout, rows, columns, corner.run))
            } }
        }
        p.uses { (links(tile.uses.iter().map(|it| &it.0))) }
    } }
}

pub fn section(description: &Description) -> Markup {
    html! {
        @if description.layouts.is_empty() { p.note { "The kernel holds no tile in registers." } } @else {
            p.note {
                "Each cell gives the lane that holds it, from 0 to 127 in a warpgroup. The colours are warps "
                @for warp in 0..4 { span class={ "key w" (warp) " s2" } { (warp) } " " }
                "Point at a cell to see its lane's other elements."
            }
            div.cards { @for (index, tile) in description.layouts.iter().enumerate() { (card(index + 1, tile)) } }
        }
    }
}
