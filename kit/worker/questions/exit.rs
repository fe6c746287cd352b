//! Do a TMA store's writes land, if its block ends after `cp.async.bulk.wait_group.read` alone?
//!
//! One kernel stores a new pattern and ends. The next on the stream counts the elements that lack
//! it, starting with those that were stored last.

use super::{keep, repeat_for, total, vary};
use crate::answer::{Answer, Outcome};
use crate::case::Case;
use crate::machine::Machine;
use serde::Deserialize;
use smalti::{Kernel, Tensor};
use std::path::PathBuf;

const WAIT_FOR_READS: &str = "cp.async.bulk.wait_group.read";
const TILE_ELEMENTS: u64 = 32 * 256;
/// Launches between two waits on the host.
const BATCH: u64 = 4;

#[derive(Deserialize)]
pub struct Request {
    save: PathBuf,
    variant: Variant,
    blocks: u64,
    seconds: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Variant {
    AsCompiled,
    FullWait,
    /// The control: the next block may overwrite shared memory that is still being read.
    NoWait,
}

const PATTERN: &str = "
    %base = load %salt
    %own = add %base, %block
    %columns = iota [32, 256] axis 1
    %pattern = xor %columns, %own";

fn writer(blocks: u64) -> String {
    format!(
        "kernel writer(in salt: i32, zeroed y: i32[{blocks}, 32, 256]) grid [{blocks}] {{
           %block = block_index 0 {PATTERN}
           %staging = smem i32[32, 256]
           store %staging, %pattern
           commit_smem
           copy_out %staging, %y[%block]
         }}"
    )
}

fn reader(blocks: u64) -> String {
    format!(
        "kernel reader(in salt: i32, in y: i32[{blocks}, 32, 256], inout wrong: i64[{blocks}]) grid [{blocks}] {{
           %index = block_index 0
           %block = sub {}, %index {PATTERN}
           %found = load %y[%block]
           %differs = ne %found, %pattern
           %ones = cast %differs to i64
           %count = reduce add %ones axes [0, 1]
           atomic add %wrong[%block], %count
         }}",
        blocks - 1
    )
}

pub fn ask(
    machine: &Machine,
    &Request { ref save, ref variant, blocks, seconds }: &Request,
) -> Outcome {
    let (gpu, stream) = (&machine.gpu, machine.gpu.stream()?);
    let case = |text: String| {
        let compiled = Kernel::parse("exit.smalti", &text)?.compile(machine.device.target())?;
        let inputs = compiled.kernel().inputs().map(|it| Tensor::zeros(it.dtype, &it.shape));
        Case::of(&compiled, &inputs.collect::<Result<Vec<_>, _>>()?)
    };
    let wait = match variant {
        Variant::AsCompiled => Some(WAIT_FOR_READS),
        Variant::FullWait => Some("cp.async.bulk.wait_group"),
        Variant::NoWait => None,
    };
    let writer = vary(case(writer(blocks))?, WAIT_FOR_READS, wait)?;
    keep(&writer, save, "writer")?;
    let writer = writer.load(gpu, &stream)?;
    let mut reader = case(reader(blocks))?.load(gpu, &stream)?;
    reader.buffers[..2].clone_from_slice(&writer.buffers);

    let mut salt = 0_u8;
    let batches = repeat_for(seconds, || {
        for _ in 0..BATCH {
            salt = salt.wrapping_add(1);
            stream.fill(&writer.buffers[0], salt)?;
            writer.launch(&stream)?;
            reader.launch(&stream)?;
        }
        stream.synchronize()
    })?;
    let (wrong, stores) = (total(&reader.download(&stream, 2)?), batches * BATCH * blocks);
    Ok(Answer::ok_if(wrong == 0, format!("{wrong} wrong elements in {stores} stores"))
        .with("wrong", wrong)
        .with("elements", stores * TILE_ELEMENTS))
}
