//! Does a `.sync_restrict` fence and a relaxed arrival keep a block's reads of its shared memory
//! before another block's multicast into it? And does that order pass through a third block?
//!
//! Each round, a cluster multicasts a tile that is full of the round's number, and each block counts
//! the elements that hold another. Blocks take turns to be slow, so that the others are always
//! waiting to overwrite the tile.

use super::{FULL_FENCE, RESTRICTED_FENCE, keep, median_ms, repeat_for, total, vary};
use crate::answer::{Answer, Outcome};
use crate::case::Case;
use crate::machine::Machine;
use serde::Deserialize;
use smalti::{Kernel, Tensor};
use std::path::PathBuf;

const CLUSTER: u64 = 4;
const SHAPE: [usize; 3] = [4, 24, 256];

#[derive(Deserialize)]
pub struct Request {
    save: PathBuf,
    variant: Variant,
    /// Whether blocks hear of each other only through the cluster's first.
    relayed: bool,
    clusters: u64,
    rounds: u64,
    seconds: f64,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Variant {
    AsCompiled,
    FullFence,
    NoFence,
    /// The control, which shows that an overwritten tile is noticed.
    ReleasedBeforeReading,
}

fn kernel(Request { variant, relayed, clusters, rounds, .. }: &Request) -> String {
    let tell_all = format!("for %other = 0 to {CLUSTER} {{ arrive %free on %other }}");
    let (release, relay, arrivals) = match relayed {
        false => (tell_all.as_str(), String::new(), CLUSTER),
        true => {
            ("arrive %heard on 0", format!("if %is_first {{\n wait %heard\n {tell_all}\n }}"), 1)
        }
    };
    let (early, late) =
        if *variant == Variant::ReleasedBeforeReading { (release, "") } else { ("", release) };
    let blocks = clusters * CLUSTER;
    // A store to global memory would make the compiler use the full fence, so the counts leave by TMA.
    format!(
        "kernel release(in x: i32{SHAPE:?}, out wrong: i32[{blocks}, 256]) grid [{blocks}] cluster [{CLUSTER}] {{
           %block = block_index 0
           %rank = rem %block, {CLUSTER}
           %is_first = eq %rank, 0
           %tile = smem i32[24, 256]
           %landed = barrier
           %heard = barrier arrivals {CLUSTER}
           %free = barrier arrivals {arrivals}
           %none = splat 0 [16, 256]
           %counts = for %round = 0 to {rounds} carry(%before = %none) {{
             %number = rem %round, 4
             copy_async %x[%number], %tile, %landed multicast [0]
             wait %landed
             {early}
             %is_slow = eq %number, %rank
             %passes = select %is_slow, 16, 0
             %during = for %pass = 0 to %passes carry(%so_far = %before) {{
               // Its address moves, so that ptxas can't take the load out of the loop.
               %odd = rem %pass, 2
               %shift = mul %odd, 8
               %found = load %tile[%shift +: 16]
               %differs = ne %found, %number
               %ones = cast %differs to i32
               %more = add %so_far, %ones
               yield %more
             }}
             %last = load %tile[0:16]
             {late}
             {relay}
             wait %free
             %differs = ne %last, %number
             %ones = cast %differs to i32
             %after = add %during, %ones
             yield %after
           }}
           %sums = reduce add %counts axes [0]
           %staging = smem i32[256]
           store %staging, %sums
           commit_smem
           copy_out %staging, %wrong[%block]
         }}"
    )
}

pub fn ask(machine: &Machine, request: &Request) -> Outcome {
    let compiled =
        Kernel::parse("release.smalti", &kernel(request))?.compile(machine.device.target())?;
    let numbers: Vec<_> =
        (0..SHAPE[0] as i32).flat_map(|it| vec![it; SHAPE[1] * SHAPE[2]]).collect();
    let case = Case::of(&compiled, &[Tensor::from_slice(&SHAPE, &numbers)?])?;
    let fence = match request.variant {
        Variant::AsCompiled | Variant::ReleasedBeforeReading => Some(RESTRICTED_FENCE),
        Variant::FullFence => Some(FULL_FENCE),
        Variant::NoFence => None,
    };
    let stream = machine.gpu.stream()?;
    let case = vary(case, RESTRICTED_FENCE, fence)?;
    keep(&case, &request.save, "release")?;
    let loaded = case.load(&machine.gpu, &stream)?;

    let (mut wrong, mut times) = (0, Vec::new());
    let launches = repeat_for(request.seconds, || {
        let start = stream.record()?;
        loaded.launch(&stream)?;
        let end = stream.record()?;
        wrong += total(&loaded.download(&stream, 1)?);
        end.since(&start).map(|time| times.push(time))
    })?;
    let releases = launches * request.rounds * request.clusters * CLUSTER;
    let time = machine.is_real().then(|| serde_json::json!({"median_ms": median_ms(times)}));
    Ok(Answer::ok_if(wrong == 0, format!("{wrong} overwritten elements in {releases} releases"))
        .with("wrong", wrong)
        .with("releases", releases)
        .with("time", time))
}
