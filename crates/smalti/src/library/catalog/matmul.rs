//! The catalog's entry for the matrix product, with its reference.

use super::{Entry, Input, Settings, Timing, Work, common_type};
use crate::library::expected::Expected;
use crate::library::{Matmul, tpu};
use crate::{DType, Device, Kernel, Tensor};
use ndarray::{Ix2, s};
use smalti_diag::{Diagnostic, Result, codes};

const DEFAULT_SIZE: usize = 512;

pub(super) const ENTRY: Entry = Entry {
    name: "matmul",
    inputs: &["a", "b"],
    settings: &["tile_m", "tile_n", "tile_k", "stages", "group", "blocks", "threads", "cluster"],
    complete,
    random: super::random_data,
    build,
    for_tpu: |inputs, settings| {
        let dtype = common_type(&ENTRY, inputs, &[DType::BF16, DType::F16])?;
        let tile = settings.tpu_tile(["tile_m", "tile_n", "tile_k"], &[])?;
        tpu::matmul(dtype, check_shapes(&inputs[0].1, &inputs[1].1)?, tile)
    },
    reference: |inputs, _| reference(inputs),
    timing: Timing {
        inputs: &["f16:4096x4096", "f16:4096x4096"],
        sweep: &[
            ("tile_m", &["64", "128", "256"]),
            ("tile_n", &["128", "256"]),
            ("tile_k", &["32", "64"]),
            ("threads", &["1", "2"]),
            ("cluster", &["1", "2"]),
            ("group", &["4", "8", "16"]),
        ],
        work: Work::Matmul,
    },
    trials: &[
        (&["f16:512x512", "f16:512x512"], &[]),
        (&["bf16:1000x264", "bf16:264x520"], &[("tile_n", "256"), ("blocks", "5")]),
        (&["f16:200x96", "f16:96x400"], &[("tile_m", "64"), ("tile_n", "192"), ("tile_k", "32")]),
        (&["f16:130x80", "f16:80x200"], &[("tile_n", "96"), ("tile_k", "16"), ("stages", "1")]),
        (&["f16:130x80", "f16:80x144"], &[("tile_n", "72"), ("blocks", "1")]),
        (&["f16:130x80", "f16:80x96"], &[("tile_n", "48"), ("tile_m", "256")]),
        (&["f16:520x200", "f16:200x264"], &[("tile_m", "256"), ("blocks", "2")]),
        (&["f16:600x136", "f16:136x200"], &[("cluster", "2"), ("blocks", "4"), ("stages", "2")]),
        (&["f16:100x50", "f16:50x36"], &[]),
        (&["bf16:1x1", "bf16:1x1"], &[]),
    ],
};

fn complete(given: &[Option<Input>]) -> Vec<Input> {
    let (a, b) = (given[0].as_ref(), given[1].as_ref());
    let dtype = a.or(b).map_or(DType::F16, |input| input.0);
    let depth =
        a.and_then(|a| a.1.last()).or(b.and_then(|b| b.1.first())).copied().unwrap_or(DEFAULT_SIZE);
    let (a, b) = (a.cloned(), b.cloned());
    vec![
        a.unwrap_or((dtype, vec![DEFAULT_SIZE, depth])),
        b.unwrap_or((dtype, vec![depth, DEFAULT_SIZE])),
    ]
}

fn build(inputs: &[Input], settings: &Settings, device: &Device) -> Result<Kernel> {
    let mut matmul = Matmul::new(
        common_type(&ENTRY, inputs, &[DType::F16, DType::BF16])?,
        check_shapes(&inputs[0].1, &inputs[1].1)?,
        device,
    );
    let [tile_m, tile_n, tile_k] = &mut matmul.tile;
    let counts = [
        ("tile_m", tile_m),
        ("tile_n", tile_n),
        ("tile_k", tile_k),
        ("group", &mut matmul.group),
        ("blocks", &mut matmul.blocks),
        ("threads", &mut matmul.threads),
        ("cluster", &mut matmul.cluster),
    ];
    for (name, field) in counts {
        *field = settings.get(name, "a positive whole number")?.unwrap_or(*field);
    }
    matmul.stages = settings.get("stages", "a positive whole number")?;
    matmul.build()
}

fn check_shapes(a: &[usize], b: &[usize]) -> Result<[usize; 3], Diagnostic> {
    let help = match (a, b) {
        (&[m, k], &[rows, n]) if k == rows => return Ok([m, n, k]),
        (&[_, k], &[_, columns]) if k == columns => {
            "transpose `b`; in NumPy, save `b.T`".to_owned()
        }
        (&[_, k], &[_, _]) => format!("give `b` {k} rows, one for each column of `a`"),
        _ => "give both two axes: [M, K] and [K, N]".to_owned(),
    };
    Err(Diagnostic::error(
        codes::INPUT_MISMATCH,
        format!("`matmul` can't multiply `a` of {a:?} by `b` of {b:?}"),
    )
    .with_help(help))
}

fn reference(inputs: &[&Tensor]) -> Result<Vec<Expected>> {
    const BAND: usize = 256;
    let array = |input: usize| super::to_array::<Ix2>(inputs[input]);
    let (a, b, b_sizes) = (array(0)?, array(1)?, array(1)?.mapv_into(f64::abs));
    let (runs, depth) = (a.nrows().div_ceil(BAND), a.ncols() as f64);
    let scratch = a.nrows().min(BAND) * (a.ncols() + 8 * b.ncols());
    let run = move |band: usize| {
        let rows = a.slice(s![band * BAND..a.nrows().min((band + 1) * BAND), ..]);
        // The products are exact in f32, and each addition is off by at most one step of f32, in
        // whatever order they are done. Tensor cores may also flush what is below f32's normal range.
        let bound =
            |size: &f64| depth * (size * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE));
        rows.dot(&b).into_iter().zip(rows.abs().dot(&b_sizes).iter().map(bound)).map(Some).collect()
    };
    Ok(vec![Expected::Rounded { runs, scratch, run: Box::new(run) }])
}
