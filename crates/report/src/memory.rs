//! The map of shared memory, and pictures of its swizzles.

use crate::Run;
use crate::text::{bytes, link, links, number, place};
use maud::{Markup, html};
use smalti_gpu::describe::{Description, Role, SharedRegion, Swizzle};

/// Sixteen-byte chunks in the 32 banks.
const CHUNKS_IN_LINE: usize = 8;

/// What tells it from the others of `all`: its name in the text form, its place, or both, and if
/// need be its offset.
pub fn name(region: &SharedRegion, all: &[SharedRegion]) -> String {
    let place = |it: &SharedRegion| it.span.as_ref().map(place);
    let namesakes = || all.iter().filter(|it| it.name == region.name);
    let name = match (&region.name, place(region)) {
        (Some(name), Some(place)) if namesakes().count() > 1 => format!("%{name} of {place}"),
        (Some(name), _) => format!("%{name}"),
        (None, Some(place)) => place,
        (None, None) => return "scratch".into(),
    };
    match namesakes().filter(|it| place(it) == place(region)).count() {
        1 => name,
        _ => format!("{name} at byte {}", number(region.offset)),
    }
}

fn colour(index: usize, region: &SharedRegion) -> String {
    match region.role {
        Role::Array | Role::Alias => format!("h{}", index * 3 % 8),
        Role::Barriers(_) => "barriers".into(),
        Role::Scratch => "scratch".into(),
    }
}

/// Regions that overlap go on rows of their own.
fn map(regions: &[SharedRegion], total: u32) -> Markup {
    let mut rows: Vec<Vec<(usize, &SharedRegion)>> = Vec::new();
    for (index, region) in regions.iter().enumerate() {
        let is_free = |row: &&mut Vec<(usize, &SharedRegion)>| {
            row.last().is_none_or(|(_, last)| last.offset + last.bytes <= region.offset)
        };
        match rows.iter_mut().find(is_free) {
            Some(row) => row.push((index, region)),
            None => rows.push(vec![(index, region)]),
        }
    }
    let share = |part: u32| format!("{:.3}%", 100.0 * f64::from(part) / f64::from(total));
    html! { div.map {
        @for row in rows { div.row { @for (index, region) in row {
            div class=(colour(index, region)) style={ "left:" (share(region.offset)) ";width:" (share(region.bytes)) }
                data-tip={ (name(region, regions)) "\n" (region.contents) "\n" (bytes(region.bytes)) " from byte " (number(region.offset)) } {
                @if region.bytes > total / 16 { (region.contents) }
            }
        } } }
        div.ends { span { "0" } span { (bytes(total)) } }
    } }
}

fn swizzle(number: usize, swizzle: &Swizzle) -> Markup {
    let (elements, contiguous) = (16 / swizzle.element_bytes, usize::from(swizzle.along_last));
    html! { figure.card.swizzle id={ "swizzle-" (number) } {
        figcaption {
            span.tag { "S" (number) }
            b { (swizzle.span_bytes) "-byte swizzle" }
            span.detail {
                "A cell is 16 bytes: " (elements) " elements along the last axis" @if !swizzle.along_last { " but one" }
                ", from the position that it gives. Cells of one colour lie across the " @if swizzle.along_last { "rows" } @else { "columns" }
                ", and in different banks."
            }
        }
        div.panels { table.cells.wide {
            tr { th { "banks" } @for chunk in 0..CHUNKS_IN_LINE { th { (4 * chunk) "–" (4 * chunk + 3) } } }
            @for (line, chunks) in swizzle.chunks.chunks(CHUNKS_IN_LINE).enumerate() { tr {
                th { "+" (128 * line) }
                @for start in chunks {
                    @let chunk = start[contiguous] / elements;
                    td class={ "h" (chunk % 8) } data-lane=(chunk) { (start[0]) ", " (start[1]) }
                }
            } }
        } }
        p.uses { (links(swizzle.uses.iter())) }
    } }
}

pub fn section(run: &Run, description: &Description) -> Markup {
    let (regions, total) = (&description.shared, run.compiled.shared_bytes() as u32);
    if regions.is_empty() {
        return html! { p.note { "The kernel uses none." } };
    }
    html! {
        p.note { "One block's. Arrays that overlap are aliases, or are never in use at one time." }
        div.card {
            (map(regions, total))
            div.scroll { table.data #regions {
                thead { tr { th.left { "Declared" } th.left { "Holds" } th { "Offset" } th { "Size" } th.left { "Swizzle" } } }
                tbody { @for (index, region) in regions.iter().enumerate() { tr {
                    td.left {
                        span class={ "swatch " (colour(index, region)) } {} " "
                        @if let Some(name) = &region.name { code { "%" (name) } " " }
                        @match &region.span { Some(span) => (link(span)), None => "by the compiler" }
                    }
                    td.left { (region.contents) @if region.role == Role::Alias { ", an alias" } }
                    td { (number(region.offset)) }
                    td { (bytes(region.bytes)) }
                    td.left { @if let Some(index) = region.swizzle {
                        a href={ "#swizzle-" (index + 1) } { "S" (index + 1) } " " (description.swizzles[index].span_bytes) " bytes"
                    } }
                } } }
            } }
        }
        div.cards { @for (index, it) in description.swizzles.iter().enumerate() { (swizzle(index + 1, it)) } }
    }
}
