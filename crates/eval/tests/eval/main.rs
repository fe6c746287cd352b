mod clusters;
#[path = "../../../ir/tests/ir/files.rs"]
mod files;
mod kernels;
mod matrices;
mod memory;
mod mesh;
mod random_meshes;
mod random_scalars;
mod random_views;
mod scalars;
mod warps;

use smalti_diag::{Result, Source, codes};
use smalti_eval::{Options, run};
use smalti_ir::passes::simplify;
use smalti_ir::text::{parse, print};
use smalti_ir::{Access, Kernel, Verified, verify};
use smalti_tensor::number::{decode, encode, read_raw};

fn parse_text(text: &str) -> Result<Verified> {
    parse(&Source::new("test.smalti", text.to_owned()))
}

fn options() -> Options {
    let mut options = Options::default();
    options.max_steps = 100_000;
    options.max_live_blocks = 16;
    options.max_printed_bytes = 10_000;
    options
}

/// The simplified kernel, read back from its text.
fn simplified(kernel: &Kernel) -> Verified {
    let mut kernel = kernel.clone();
    simplify(&mut kernel);
    let text = print(&verify(kernel).unwrap());
    let again = parse_text(&text).unwrap();
    assert_eq!(print(&again), text);
    again
}

/// A buffer for each parameter. Those after the `inputs` are filled with ones, as poison,
/// unless they are `zeroed`.
fn buffers(kernel: &Kernel, inputs: &[&[f64]]) -> Vec<Vec<u8>> {
    let buffer = |(index, param): (usize, &smalti_ir::Param)| {
        let dtype = param.array.dtype;
        let bytes = |&x: &f64| encode(dtype, x).to_le_bytes().into_iter().take(dtype.bytes());
        match inputs.get(index) {
            Some(values) => values.iter().flat_map(bytes).collect(),
            None if param.access == Access::Zeroed => vec![0; param.array.bytes() as usize],
            None => vec![0xff; param.array.bytes() as usize],
        }
    };
    kernel.params().iter().enumerate().map(buffer).collect()
}

fn slices(buffers: &mut [Vec<u8>]) -> Vec<&mut [u8]> {
    buffers.iter_mut().map(Vec::as_mut_slice).collect()
}

/// The values of every parameter after a run.
fn evaluate(kernel: &Verified, inputs: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
    let mut buffers = buffers(kernel, inputs);
    run(kernel, &mut slices(&mut buffers), &options())?;
    let dtypes = kernel.params().iter().map(|param| param.array.dtype);
    let values = dtypes.zip(buffers).map(|(dtype, bytes)| {
        bytes.chunks(dtype.bytes()).map(|element| decode(dtype, read_raw(element))).collect()
    });
    Ok(values.collect())
}

#[test]
fn faults() {
    files::check("eval/faults", |source| {
        evaluate(&parse(source).unwrap(), &[]).map(|values| format!("{values:?}"))
    });
}

#[test]
fn buffers_must_match_the_parameters() {
    let kernel = parse_text("kernel k(in a: f32[2]) {}").unwrap();
    for mut wrong in [vec![], vec![vec![0; 7]], vec![vec![0; 8]; 2]] {
        let error = run(&kernel, &mut slices(&mut wrong), &options()).unwrap_err();
        assert_eq!(error.code(), codes::INPUT_MISMATCH);
    }
}

#[test]
fn an_empty_body_on_a_huge_grid_runs_out_of_steps() {
    let kernel = parse_text("kernel k() grid [2147483647, 2147483647] {}").unwrap();
    assert_eq!(evaluate(&kernel, &[]).unwrap_err().code(), codes::EVAL_LIMIT);
}
