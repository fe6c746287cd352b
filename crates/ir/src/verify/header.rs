//! The kernel's name, grid, threads and parameters.

use crate::limits;
use crate::typing::check_dtype;
use crate::{Access, Array, Definition, Kernel, LaunchAxis, Param, Type};
use rustc_hash::FxHashSet;
use smalti_diag::{Diagnostic, codes};
use smalti_tensor::DType;

pub(super) fn check(kernel: &Kernel) -> Vec<Diagnostic> {
    let own = [
        check_kernel_name(&kernel.name),
        check_devices(kernel.devices),
        check_grid(kernel.grid),
        check_cluster(kernel),
        check_threads(kernel.threads),
        check_steps(kernel),
        check_run_time_sizes(kernel),
    ];
    let mut errors: Vec<_> =
        own.into_iter().filter_map(Result::err).map(|e| e.at(kernel.span.clone())).collect();
    let mut names = FxHashSet::default();
    for param in kernel.params() {
        if !names.insert(&param.name) {
            let message = format!("two parameters are named `{}`", param.name);
            let error = Diagnostic::error(codes::BAD_NAME, message).with_help("rename one");
            errors.push(error.at(param.span.clone()));
        }
        errors.extend(check_param(param).err().map(|error| error.at(param.span.clone())));
    }
    errors.extend(check_workspace(kernel).err());
    errors.extend(super::cores::check(kernel).err());
    errors
}

fn check_workspace(kernel: &Kernel) -> Result<(), Diagnostic> {
    for param in &kernel.params()[kernel.visible_params().len()..] {
        let (problem, help) = match param.access {
            _ if !param.is_workspace => ("comes after workspace", "declare workspace last"),
            Access::In | Access::InOut => {
                ("is workspace, which no caller fills", "make it `out` or `zeroed`")
            }
            Access::Out | Access::Zeroed => continue,
        };
        let message = format!("the parameter `{}` {problem}", param.name);
        let error = Diagnostic::error(codes::WRONG_OPERAND, message).with_help(help);
        return Err(error.at(param.span.clone()));
    }
    Ok(())
}

/// It becomes a symbol of PTX or MLIR.
fn check_kernel_name(name: &str) -> Result<(), Diagnostic> {
    if name.is_ascii() {
        return check_name(name);
    }
    Err(bad_name(name).with_help("write a kernel's name in ASCII"))
}

fn check_name(name: &str) -> Result<(), Diagnostic> {
    if name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    {
        return Ok(());
    }
    Err(bad_name(name).with_help("start with a letter, and go on with letters, digits and `_`"))
}

fn bad_name(name: &str) -> Diagnostic {
    Diagnostic::error(codes::BAD_NAME, format!("{name:?} can't name a kernel or a parameter"))
}

fn check_devices(devices: u32) -> Result<(), Diagnostic> {
    if (1..=limits::DEVICES).contains(&devices) {
        return Ok(());
    }
    Err(Diagnostic::error(codes::OUT_OF_RANGE, format!("the kernel is for {devices} devices"))
        .with_help(format!("use from 1 to {} devices", limits::DEVICES)))
}

fn check_grid(grid: [u32; 3]) -> Result<(), Diagnostic> {
    match grid.iter().find(|size| !(1..=limits::DIMENSION).contains(size)) {
        None => Ok(()),
        Some(size) => {
            let message = format!("the grid has {size} blocks along an axis");
            Err(Diagnostic::error(codes::OUT_OF_RANGE, message)
                .with_help(format!("use from 1 to {} blocks", limits::DIMENSION)))
        }
    }
}

fn check_cluster(kernel: &Kernel) -> Result<(), Diagnostic> {
    let Kernel { grid, cluster, .. } = kernel;
    let (message, help) = match kernel.cluster_size() {
        size if !(1..=limits::CLUSTER).contains(&size) => {
            (format!("a cluster has {size} blocks"), format!("use from 1 to {}", limits::CLUSTER))
        }
        _ if (0..3).any(|axis| {
            kernel.is_run_time(LaunchAxis::Grid(axis)) && cluster[axis as usize] > 1
        }) =>
        {
            (
                "clusters lie along an axis whose size is known only at run time".to_owned(),
                "give them another axis".to_owned(),
            )
        }
        _ if grid.iter().zip(cluster).all(|(size, &side)| size.is_multiple_of(side)) => {
            return Ok(());
        }
        _ => (
            format!("clusters of {cluster:?} don't divide the grid of {grid:?}"),
            "the grid counts blocks, so round it up to whole clusters".to_owned(),
        ),
    };
    Err(Diagnostic::error(codes::BAD_CLUSTER, message).with_help(help))
}

fn check_threads(threads: u32) -> Result<(), Diagnostic> {
    if (1..=limits::THREADS).contains(&threads) {
        return Ok(());
    }
    Err(Diagnostic::error(codes::OUT_OF_RANGE, format!("a block has {threads} threads"))
        .with_note("a thread is a whole warpgroup of 128 lanes")
        .with_help(format!("use from 1 to {} threads", limits::THREADS)))
}

fn check_steps(kernel: &Kernel) -> Result<(), Diagnostic> {
    let steps = &kernel.steps;
    let (message, help) = if steps.len() > limits::RANK as usize
        || steps.iter().any(|size| !(1..=limits::DIMENSION).contains(size))
    {
        (
            format!("the kernel has steps of {steps:?}"),
            format!("use at most {} axes, each of 1 to {} steps", limits::RANK, limits::DIMENSION),
        )
    } else if !steps.is_empty() && (kernel.threads > 1 || kernel.cluster_size() > 1) {
        (
            "a kernel with steps has several threads, or clusters".to_owned(),
            "use one thread and no clusters, or loop with `for`".to_owned(),
        )
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(help))
}

fn check_run_time_sizes(kernel: &Kernel) -> Result<(), Diagnostic> {
    let suits = |size| match kernel.definition(size) {
        Definition::Param(index) => {
            let Param { access, array, .. } = &kernel.params()[index];
            *access == Access::In && *array == Array::new(DType::I32, &[])
        }
        _ => *kernel.ty(size) == Type::Invalid,
    };
    if kernel.run_time_sizes.values().copied().all(suits) {
        return Ok(());
    }
    let message = "a size of the grid or of the steps must be a count, or an input of one i32";
    Err(Diagnostic::error(codes::WRONG_OPERAND, message)
        .with_help("declare it as `in n: i32`, and have the caller compute it"))
}

fn check_param(param: &Param) -> Result<(), Diagnostic> {
    check_name(&param.name)?;
    check_dtype(param.array.dtype)?;
    let shape = &param.array.shape;
    // An empty axis must not hide the others, whose product is a stride.
    let span = shape.iter().fold(param.array.dtype.bytes() as u64, |bytes, &size| {
        bytes.saturating_mul(size.max(1).into())
    });
    if shape.len() <= limits::RANK as usize
        && shape.iter().all(|&size| size <= limits::DIMENSION)
        && span <= limits::PARAM_BYTES
    {
        return Ok(());
    }
    let message = format!("the parameter `{}` of {} is too large", param.name, param.array);
    Err(Diagnostic::error(codes::OUT_OF_RANGE, message).with_help(format!(
        "use at most {} axes, each of at most {} elements, and at most {} GiB in all",
        limits::RANK,
        limits::DIMENSION,
        limits::PARAM_BYTES >> 30
    )))
}
