//! Chooses the timeline's rows, and hands them to the script that draws them.

use crate::text::{anchor, bytes, count, place};
use crate::{Run, memory};
use maud::{Markup, PreEscaped, html};
use serde_json::{Value, json};
use smalti_gpu::describe::{Description, Role};
use smalti_sim::profile::{Activity, Interval, Phase, WarpTimeline};
use std::collections::HashSet;

/// Each activity's class, and its name in the legend.
const ACTIVITIES: [(Activity, &str, &str); 8] = [
    (Activity::CopyIn, "copy-in", "copy in"),
    (Activity::CopyOut, "copy-out", "copy out"),
    (Activity::Product, "mma", "MMA"),
    (Activity::Global, "global", "global access"),
    (Activity::Shared, "shared", "shared access"),
    (Activity::Stretch, "stretch", "a long stretch of one line"),
    (Activity::BarrierWait, "barrier", "barrier wait"),
    (Activity::GroupWait, "drain", "wait for its own copies or MMAs"),
];

/// What a warp does at which lines, and its parts in a fault.
fn deeds(warp: &WarpTimeline) -> HashSet<(Option<Activity>, &str, u32, &str)> {
    let intervals =
        warp.intervals.iter().map(|it| (Some(it.activity), it.span.file(), it.span.line(), ""));
    let marks =
        warp.marks.iter().map(|it| (None, it.span.file(), it.span.line(), it.text.as_str()));
    intervals.chain(marks).collect()
}

/// The warps of a warpgroup that do something which no other that is shown does.
fn representatives(warps: &[WarpTimeline]) -> Vec<&WarpTimeline> {
    let mut all: Vec<_> = warps.iter().map(|warp| (warp, deeds(warp))).collect();
    all.sort_by_key(|(_, deeds)| std::cmp::Reverse(deeds.len()));
    let is_new =
        |&index: &usize| all[..index].iter().all(|other| !all[index].1.is_subset(&other.1));
    let mut shown: Vec<_> = (0..all.len()).filter(is_new).map(|index| all[index].0).collect();
    shown.sort_by_key(|warp| warp.warp);
    shown
}

fn phase_name(phase: Phase, description: &Description) -> String {
    let name = description.shared.iter().find_map(|region| {
        let Role::Barriers(count) = region.role else { return None };
        let index = u32::try_from(phase.offset - i64::from(region.offset)).ok()? / 8;
        (index < count)
            .then(|| format!("barrier {index} of {}", memory::name(region, &description.shared)))
    });
    format!("phase {} of {}", phase.number, name.unwrap_or("a barrier".into()))
}

fn interval(it: &Interval, description: &Description) -> Value {
    let &(_, class, name) =
        ACTIVITIES.iter().find(|known| known.0 == it.activity).expect("all are listed");
    let mut facts = vec![format!("{name} at {}", place(&it.span))];
    facts.push(match it.count {
        1 => it.mnemonic.clone(),
        many => format!("{}, from {}", count(many, "instruction"), it.mnemonic),
    });
    facts.extend((it.bytes > 0).then(|| bytes(it.bytes)));
    facts.extend(it.phase.map(|phase| phase_name(phase, description)));
    facts.extend(it.end.is_none().then(|| match it.activity {
        Activity::BarrierWait => "still waiting when the run stopped".into(),
        _ => "no wait showed that it was over".into(),
    }));
    let label = match it.activity {
        Activity::CopyIn | Activity::CopyOut | Activity::Global | Activity::Shared => {
            bytes(it.bytes)
        }
        _ => format!("line {}", it.span.line()),
    };
    json!([class, it.start, it.end, label, facts.join("\n"), anchor(&it.span)])
}

fn row(warp: &WarpTimeline, description: &Description) -> Value {
    let intervals: Vec<_> = warp.intervals.iter().map(|it| interval(it, description)).collect();
    // Lanes that have parted may wait for different things at one line.
    let marks = warp.marks.chunk_by(|a, b| (a.at, place(&a.span)) == (b.at, place(&b.span)));
    let marks = marks.map(|same| {
        let (first, texts) = (&same[0], same.iter().map(|it| it.text.as_str()).collect::<Vec<_>>());
        json!([first.at, place(&first.span), texts.join("\n"), anchor(&first.span)])
    });
    json!({
        "title": format!("Warpgroup {}", warp.warp / 4),
        "detail": format!("warp {}, {}", warp.warp, warp.block),
        "end": warp.end,
        "omitted": warp.omitted.as_ref().map(|it| [it.start, it.end]),
        "intervals": intervals,
        "marks": marks.collect::<Vec<_>>(),
    })
}

pub fn section(run: &Run, description: &Description) -> Markup {
    let warps = || run.profile.timelines.iter().flat_map(|it| &it.warps);
    let is_used = |activity| warps().flat_map(|it| &it.intervals).any(|it| it.activity == activity);
    let charts = run.profile.timelines.iter().map(|timeline| {
        let shown = timeline.warps.chunks(4).flat_map(representatives);
        shown.map(|warp| row(warp, description)).collect::<Value>()
    });
    let error = run.diagnostics.iter().find(|it| crate::flags::is_fault(it));
    let data = json!({"charts": charts.collect::<Value>(), "fault": error.map(|it| it.code().kind().name())});
    html! {
        div.card {
            div.toolbar {
                div.legend { @for (activity, class, name) in ACTIVITIES { @if is_used(activity) {
                    span { span class={ "swatch " (class) } {} " " (name) }
                } } }
                div.zoom {
                    button #zoom-out aria-label="Zoom out" { "−" }
                    button #zoom-in aria-label="Zoom in" { "+" }
                    button #zoom-fit { "Fit" }
                }
            }
            div #charts { noscript { p.note { "The timeline needs JavaScript." } } }
            p.axis { b { "The axis is logical order, not time." } " A step is one PTX instruction, and a wait ends after all that it waits for." }
        }
        p.note {
            "A copy or an MMA is in flight from its issue until a wait shows that it is over. The first block or cluster is shown, and any "
            "other at fault. A warp is left out if another of its warpgroup does all that it does. Click a bar for its line, or tap it twice."
        }
        // Only `<` can end a script early, and in JSON it occurs only inside strings.
        script #timeline-data type="application/json" { (PreEscaped(data.to_string().replace('<', "\\u003c"))) }
    }
}
