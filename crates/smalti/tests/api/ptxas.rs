//! NVIDIA's assembler on our PTX. `scripts/test` installs the tools.

use crate::support::{compile, shipped_kernels};
use rayon::prelude::*;
use smalti::library::Matmul;
use smalti::{Compiled, DType, Device, Kernel, f16};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const CURRENT: &str = "cu13/bin/ptxas";
/// For the sake of older drivers.
const PREVIOUS: &str = "cuda_nvcc/bin/ptxas";

fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/cuda/nvidia").join(name);
    assert!(path.exists(), "{} is missing: run scripts/test, which installs it", path.display());
    path
}

pub struct Assembled {
    folder: tempfile::TempDir,
    pub log: String,
}

pub fn assemble(ptxas: &str, compiled: &Compiled) -> Result<Assembled, String> {
    assemble_text(ptxas, compiled.ptx(), compiled.target())
}

pub fn assemble_text(ptxas: &str, ptx: &str, target: smalti::Target) -> Result<Assembled, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    let arguments = ["-v", "-arch", target.name(), "kernel.ptx", "-o", "kernel.cubin"];
    let output = Command::new(tool(ptxas)).args(arguments).current_dir(&folder).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    let complains =
        ["Performance Loss", "warning", "ignored"].iter().any(|word| log.contains(word));
    if output.status.success() && !complains { Ok(Assembled { folder, log }) } else { Err(log) }
}

impl Assembled {
    fn spills(&self) -> bool {
        !self.log.contains(" 0 bytes spill stores, 0 bytes spill loads")
    }

    fn sass(&self) -> String {
        let output = Command::new(tool("cu13/bin/nvdisasm"))
            .args(["-c", "kernel.cubin"])
            .current_dir(&self.folder)
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }
}

#[test]
fn every_shipped_kernel_assembles_without_spills_or_serialised_mmas() {
    shipped_kernels().par_iter().for_each(|(name, kernel)| {
        for ptxas in [CURRENT, PREVIOUS] {
            let assembled = assemble(ptxas, &compile(kernel))
                .unwrap_or_else(|log| panic!("{name}, {ptxas}:\n{log}"));
            assert!(!assembled.spills(), "{name}, {ptxas}:\n{}", assembled.log);
        }
    });
}

#[test]
fn the_matmul_takes_hoppers_fast_paths() {
    for (dtype, size) in [(DType::F16, 512), (DType::BF16, 4096)] {
        let kernel = Matmul::new(dtype, [size; 3], &Device::simulator()).build().unwrap();
        let assembled = assemble(CURRENT, &compile(&kernel)).unwrap();
        let sass = assembled.sass();
        for instruction in
            ["HGMMA", "UTMALDG", "UTMASTG", "STSM", "USETMAXREG.DEALLOC", "USETMAXREG.TRY_ALLOC"]
        {
            assert!(sass.contains(instruction), "no {instruction} at size {size}");
        }
        assert!(!assembled.spills(), "{}", assembled.log);
    }
}

#[test]
fn the_widest_matmul_has_room_for_its_fallback_copies() {
    let kernel = Matmul::new(DType::F16, [4095; 3], &Device::simulator()).build().unwrap();
    let assembled = assemble(CURRENT, &compile(&kernel)).unwrap();
    assert!(!assembled.spills(), "{}", assembled.log);
}

/// The compiler's register limit must refuse whatever ptxas would.
#[test]
fn the_largest_accumulator_that_compiles_also_assembles() {
    let build = |threads: usize, requested: Option<usize>, columns: usize| {
        Kernel::build("wide", |k| {
            let (a, b) = (k.smem::<f16>([64, 16]), k.smem::<f16>([16, columns]));
            let c = k.output::<f32>("c", [64, columns]);
            k.warpgroups("idle", threads - 1, |_| {
                requested.into_iter().for_each(|_| k.set_registers(24))
            });
            k.warpgroup("work", || {
                requested.into_iter().for_each(|count| k.set_registers(count));
                let sum = k.accumulator::<f32>([64, columns]);
                sum.mma(a, b);
                c.store(sum.load());
            });
        })
        .and_then(|kernel| kernel.compile(smalti::Target::Sm90a))
    };
    [(3, None), (4, None), (8, None), (4, Some(232)), (8, Some(232)), (2, Some(64))]
        .par_iter()
        .for_each(|&(threads, requested)| {
            let largest = (1..=32)
                .rev()
                .find_map(|eighths| build(threads, requested, 8 * eighths).ok())
                .unwrap();
            assemble(CURRENT, &largest)
                .unwrap_or_else(|log| panic!("{threads} threads, {requested:?}:\n{log}"));
        });
}
