//! NVIDIA's assembler on our PTX. `scripts/test` installs the tools.

use crate::support::{LibraryKernel, compile, library_kernels, shipped_kernels};
use rayon::prelude::*;
use smalti::library::Matmul;
use smalti::{Compiled, DType, Device, Feature, Kernel, Target, f16};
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

/// Each loop, as its lines from a label to a branch back to it.
fn loops(sass: &str) -> Vec<Vec<&str>> {
    let lines: Vec<_> = sass.lines().collect();
    let ending_at = |end: usize| {
        let label = lines[end].split_once("BRA")?.1.split(['(', ')']).nth(1)?;
        let start = lines[..end].iter().position(|line| line.strip_suffix(':') == Some(label))?;
        // A wait retries out of line, after the kernel's end, and jumps back from there.
        let is_retry = lines[start..end].iter().any(|line| line.contains("  EXIT"));
        (!is_retry).then(|| lines[start..=end].to_vec())
    };
    (0..lines.len()).filter_map(ending_at).collect()
}

/// The shortest loop that has all of these instructions.
fn innermost_loop<'a>(sass: &'a str, instructions: &[&str]) -> Vec<&'a str> {
    let has_all = |body: &Vec<&str>| instructions.iter().all(|name| count(body, name) > 0);
    let found = loops(sass).into_iter().filter(has_all).min_by_key(Vec::len);
    found.unwrap_or_else(|| panic!("no loop has {instructions:?}"))
}

fn count(lines: &[&str], instruction: &str) -> usize {
    let names = |word: &str| {
        word.strip_prefix(instruction).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    lines.iter().filter(|line| line.split_whitespace().any(names)).count()
}

/// Gives what the current version made.
fn assemble_without_spills(name: &str, compiled: &Compiled) -> Assembled {
    let [_, current] = [PREVIOUS, CURRENT].map(|ptxas| {
        let assembled =
            assemble(ptxas, compiled).unwrap_or_else(|log| panic!("{name}, {ptxas}:\n{log}"));
        assert!(!assembled.spills(), "{name}, {ptxas}:\n{}", assembled.log);
        assembled
    });
    current
}

#[test]
fn every_shipped_kernel_assembles_without_spills_or_serialised_mmas() {
    shipped_kernels().par_iter().for_each(|(name, kernel)| {
        assemble_without_spills(name, &compile(kernel));
    });
}

#[test]
fn every_library_trial_assembles_without_spills_for_the_other_targets() {
    let others = Target::ALL.par_iter().filter(|&&target| target != Target::Sm90a);
    others.flat_map(|&target| library_kernels(target)).for_each(|trial| {
        assemble_without_spills(&trial.name, &trial.compile());
    });
}

#[test]
fn the_matmuls_main_loop_has_each_targets_own_instructions() {
    let cases: Vec<_> = Target::ALL.iter().flat_map(|&it| [(it, 512), (it, 4096)]).collect();
    cases.into_par_iter().for_each(|(target, size)| {
        let spec = format!("bf16:{size}x{size}");
        let matmul = LibraryKernel::new("matmul", &[&spec, &spec], &[], target);
        let (name, compiled) = (&matmul.name, matmul.compile());
        let sass = assemble_without_spills(name, &compiled).sass();
        let (product, others): (_, &[_]) = match target {
            Target::Sm90a => ("HGMMA", &[]),
            Target::Sm100a if size == 4096 => ("UTCHMMA.2CTA", &["UTCBAR"]),
            Target::Sm100a => ("UTCHMMA", &["UTCBAR"]),
            Target::Sm120a => ("HMMA", &["UTMALDG", "LDSM"]),
            _ => ("HMMA", &["LDGSTS", "LDSM"]),
        };
        let main_loop = innermost_loop(&sass, &[product]);
        for instruction in others {
            assert!(count(&main_loop, instruction) > 0, "{name} has no {instruction}");
        }
        // So this is the loop over steps, and not the one over tiles, and it has no slow copy.
        for instruction in ["STG", "UTMASTG", "LDG"] {
            assert_eq!(count(&main_loop, instruction), 0, "{name} has {instruction}");
        }
        let is_native = target.has(Feature::Wgmma) || target.has(Feature::TensorMemory);
        assert_eq!(compiled.fallbacks().is_empty(), is_native, "{name}");
    });
}

/// What matters to attention's overlap, in order, with each run of one kind counted.
fn phases(main_loop: &[&str]) -> Vec<(&'static str, usize)> {
    let kinds = [
        ("HGMMA", "mma"),
        ("SYNCS.ARRIVE", "arrive"),
        ("SYNCS.PHASECHK", "wait"),
        ("gsb0, 0x1", "wait for the scores"),
        ("gsb0, 0x0", "wait for the sum"),
        ("MUFU.EX2", "exp"),
    ];
    let kind = |line: &&str| kinds.iter().find(|(text, _)| line.contains(text)).map(|it| it.1);
    let found: Vec<_> = main_loop.iter().filter_map(kind).collect();
    found.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
}

/// ptxas is free to move waits and arithmetic, so only the SASS can show this.
#[test]
fn attention_starts_both_products_and_passes_the_turn_before_its_softmax() {
    let sizes = [(64, 128), (128, 128), (192, 96), (256, 64)];
    let cases: Vec<_> = sizes.iter().flat_map(|&it| [(it, "true"), (it, "false")]).collect();
    cases.into_par_iter().for_each(|((size, keys), causal)| {
        let spec = format!("f16:1x2x4096x{size}");
        let attention =
            LibraryKernel::new("attention", &[&*spec; 3], &[("causal", causal)], Target::Sm90a);
        let (name, compiled) = (&attention.name, attention.compile());
        for ptxas in [PREVIOUS, CURRENT] {
            let assembled = assemble(ptxas, &compiled).unwrap();
            assert!(!assembled.spills(), "{name}, {ptxas}:\n{}", assembled.log);
            let sass = assembled.sass();
            let wanted = [
                ("wait", 3), // For the keys, the values and the turn.
                ("mma", (size + keys) / 16),
                ("arrive", 1), // Passes the turn.
                ("wait for the scores", 1),
                ("arrive", 1),         // Releases the keys.
                ("exp", keys / 2 + 2), // A lane's scores, and the decay of its two rows.
                ("wait for the sum", 1),
                ("arrive", 1), // Releases the values.
            ];
            assert_eq!(
                phases(&innermost_loop(&sass, &["HGMMA", "MUFU.EX2"])),
                wanted,
                "{name}, {ptxas}"
            );
        }
    });
}

#[test]
fn the_matmul_writes_a_tile_out_while_the_next_ones_mma_is_in_flight() {
    ["1", "2"].into_par_iter().for_each(|cluster| {
        let settings = [("cluster", cluster)];
        let matmul = LibraryKernel::new("matmul", &["f16:4096x4096"; 2], &settings, Target::Sm90a);
        let sass = assemble_without_spills(&matmul.name, &matmul.compile()).sass();
        let parts = innermost_loop(&sass, &["HGMMA", "UTMASTG"]);
        let in_flight = &parts[parts.iter().position(|line| line.contains("HGMMA")).unwrap()..];
        assert_eq!([count(in_flight, "STSM"), count(in_flight, "UTMASTG")], [16, 1]);
        // The only wait leaves the latest MMA running.
        let waits = Vec::from_iter(in_flight.iter().filter(|it| it.contains("WARPGROUP.DEPBAR")));
        assert!(matches!(waits[..], [wait] if wait.contains("gsb0, 0x1")), "{waits:?}");

        let steps = innermost_loop(&sass, &["HGMMA"]);
        for instruction in ["R2UR", "BAR", "MEMBAR.ALL.GPU"] {
            assert_eq!(count(&steps, instruction), 0, "{} has {instruction}", matmul.name);
        }
        assert_eq!(sass.contains("MULTICAST"), cluster == "2");
        assert_eq!(count(&innermost_loop(&sass, &["UTMALDG"]), "MEMBAR"), 0, "{}", matmul.name);
    });
}

#[test]
fn the_matmul_takes_hoppers_fast_paths() {
    for (dtype, size) in [(DType::F16, 1408), (DType::BF16, 4096)] {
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
    Target::ALL.par_iter().for_each(|&target| {
        let matmul = LibraryKernel::new("matmul", &["f16:4095x4095"; 2], &[], target);
        assemble_without_spills(&matmul.name, &matmul.compile());
    });
}

#[test]
fn a_loader_of_unaligned_rows_leaves_room_for_both_sums_of_8_bit_floats() {
    let specs = ["f8e4m3:130x68", "f8e4m3:200x68", "f32:130", "f32:200"];
    let settings = [("tile_m", "128"), ("tile_n", "192")];
    LibraryKernel::new("scaled_matmul", &specs, &settings, Target::Sm90a).check(0..1);
}

/// Their tiles and orders are not those of any trial, which are small.
#[test]
fn the_shapes_of_models_assemble_without_spills() {
    let (transposed, causal) = (&[("transpose_b", "true")][..], &[("causal", "true")][..]);
    let cases: [(_, &[_], _); 7] = [
        ("matmul", &["bf16:16x4096", "bf16:4096x4096"], transposed),
        ("matmul", &["bf16:512x4096", "bf16:14336x4096"], transposed),
        ("scaled_matmul", &["f8e4m3:4096x4096", "f8e4m3:4096x4096", "f32:4096", "f32:4096"], &[]),
        ("attention", &["bf16:1x32x8192x128", "bf16:1x8x8192x128", "bf16:1x8x8192x128"], causal),
        ("attention", &["bf16:1x16x4096x128"; 3], &[]),
        ("attention", &["bf16:1x32x1x128", "bf16:1x8x8192x128", "bf16:1x8x8192x128"], &[]),
        ("softmax", &["bf16:64x50257"], &[]),
    ];
    cases.into_par_iter().for_each(|(name, specs, settings)| {
        for target in [Target::Sm80, Target::Sm90a, Target::Sm100a] {
            let kernel = LibraryKernel::new(name, specs, settings, target);
            let assembled = assemble(CURRENT, &kernel.compile()).unwrap();
            assert!(!assembled.spills(), "{}:\n{}", kernel.name, assembled.log);
        }
    });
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
        .and_then(|kernel| kernel.compile(Target::Sm90a))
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
