//! What a kernel is timed beside.

use super::figures::Baseline;
use super::python;
use super::rig::Bench;
use crate::report::Report;
use smalti::{DType, Kernel, Result, Tensor};
use smalti_cuda::{Blas, Product, Stream};
use smalti_runtime::tuning::sets;
use smalti_runtime::tuning::stopwatch::Contender;
use std::path::PathBuf;

/// What a kernel whose work is [`Work::Matmul`](smalti::internal::Work::Matmul) multiplies.
pub fn product_of(kernel: &Kernel, settings: &[(String, String)]) -> Product {
    let is_set = |wanted| settings.iter().any(|(name, it)| name == wanted && it.trim() == "true");
    let transposed = ["transpose_a", "transpose_b"].map(is_set);
    let [a, c] = [0, 2].map(|index| &kernel.params()[index].shape);
    let (batch, sides) = c.split_at(c.len() - 2);
    let depth = a[batch.len() + usize::from(!transposed[0])];
    Product { batch: batch.iter().product(), size: [sides[0], sides[1], depth], transposed }
}

/// cuBLAS for a product, if it is there and right, and otherwise a copy that moves as many bytes.
pub fn choose<'a>(
    bench: &mut Bench<'a>,
    stream: &'a Stream,
    kernel: &Kernel,
    product: Option<Product>,
    python_path: &[PathBuf],
    report: &mut Report,
) -> Result<(Baseline, Contender<'a>)> {
    if let Some(product) = product {
        match cublas(bench, stream, kernel, product, python_path)? {
            Ok(contender) => return Ok((Baseline::Cublas, contender)),
            Err(why) => {
                report.line(format!("  cuBLAS isn't used: {why}"));
                report.field("why_no_cublas", why);
            }
        }
    }
    // A copy reads and writes each of its bytes.
    let bytes = bench.scale.bytes.div_ceil(2);
    let data = Tensor::random(DType::U8, &[bytes], 1)?;
    let pair = |_| {
        let [from, to] = [bench.gpu.allocate(bytes)?, bench.gpu.allocate(bytes)?];
        stream.upload(&from, data.bytes()).map(|()| (from, to))
    };
    let pairs: Vec<_> = (0..sets::needed(bench.gpu, 2 * bytes)).map(pair).collect::<Result<_>>()?;
    let copy = move |turn: usize| {
        let (from, to) = &pairs[turn % pairs.len()];
        stream.copy_on_gpu(to, from)
    };
    Ok((Baseline::Copy, Contender::new(copy)))
}

/// The inner error says why it can't be the baseline.
fn cublas<'a>(
    bench: &mut Bench<'a>,
    stream: &'a Stream,
    kernel: &Kernel,
    product: Product,
    python_path: &[PathBuf],
) -> Result<Result<Contender<'a>, String>> {
    let blas = match Blas::load(stream, || python::search_path(python_path))? {
        Ok(blas) => blas,
        Err(why) => return Ok(Err(why)),
    };
    let (sets, output) = (bench.sets, &kernel.params()[2]);
    let dtype = output.dtype;
    let multiply =
        move |turn| blas.multiply(dtype, product, [0, 1, 2].map(|index| &sets.of(turn)[index]));

    // A sweep has left the right result there.
    stream.fill(&sets.of(0)[2], 0xFF)?;
    let mut result = Tensor::zeros(dtype, &output.shape)?;
    let verdict = match multiply(0) {
        Ok(()) => {
            stream.download(&sets.of(0)[2], result.bytes_mut())?;
            bench.checker.check(vec![result]).map(drop)
        }
        failure => failure,
    };
    Ok(verdict
        .map(|()| Contender::new(multiply))
        .map_err(|error| error.diagnostics()[0].message().to_owned()))
}
