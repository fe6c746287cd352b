//! Who chose a corpus case's instructions: another compiler or library, or we, in inline PTX.

use crate::ptx::in_repository;
use std::fs;
use std::path::{Path, PathBuf};

/// The forms that only our own inline PTX witnesses. No case makes a compiler or
/// library of corpus/requirements.txt choose them.
pub const ONLY_OURS: &[&str] = &[
    "bar.red.or.pred",
    "cp.async.bulk.prefetch.tensor.1d.L2.global",
    "cp.async.bulk.prefetch.tensor.2d.L2.global",
    "cp.async.bulk.prefetch.tensor.3d.L2.global",
    "cp.async.bulk.prefetch.tensor.4d.L2.global",
    "cp.async.bulk.prefetch.tensor.5d.L2.global",
    "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes",
    "cp.async.wait_all",
    "fence.proxy.async",
    "fence.release.sync_restrict::shared.cluster",
    "mbarrier.arrive.cluster.shared::cluster.b64",
    "mbarrier.arrive.relaxed.cluster.shared::cluster.b64",
    "mbarrier.complete_tx.cluster.shared::cluster.b64",
    "mbarrier.complete_tx.shared.b64",
    "mbarrier.try_wait.parity.cluster.shared.b64",
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32",
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32",
    "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32",
    "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32",
    "prefetch.tensormap",
    "tcgen05.fence::after_thread_sync",
    "tcgen05.fence::before_thread_sync",
    "wgmma.mma_async.sync.aligned with N = an odd multiple of 8",
    "wgmma.mma_async.sync.aligned with N = another multiple of 16",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.s8.u8, A in registers",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.s8.u8, A in shared memory",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.u8.s8, A in registers",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.u8.s8, A in shared memory",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.u8.u8, A in registers",
    "wgmma.mma_async.sync.aligned.m64nNk32.s32.u8.u8, A in shared memory",
];

/// Inline PTX, and the wrappers that stand for one instruction each.
const OUR_CHOICE: [&str; 7] =
    ["asm", "ptx::", "experimental::", "_tx(", "__nvvm_", "__mbarrier_", "__pipeline_"];

/// Whether a source, or one of ours that it includes, names an instruction itself.
fn picks_instructions(path: &Path) -> bool {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| line.split("//").next().unwrap_or_default()).any(|line| {
        match line.strip_prefix("#include \"").and_then(|rest| rest.split('"').next()) {
            Some(header) => picks_instructions(&path.with_file_name(header)),
            None => OUR_CHOICE.iter().any(|word| line.contains(word)),
        }
    })
}

fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(in_repository("corpus/generator").join(folder)).unwrap();
    let files = entries.map(|it| it.unwrap().path()).filter(|path| path.is_file());
    files.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// A CUDA case is judged by the whole file that defines its kernel, and so is ours in any doubt.
pub fn is_outside(case: &str, entry: &str) -> bool {
    if is_triton(case) {
        // Its kernels call one another across files.
        return sources("kernels").iter().all(|(_, text)| !text.contains("inline_asm"));
    }
    let mut own = sources("cuda");
    own.retain(|(_, text)| text.contains(&format!("KERNEL {entry}(")));
    !own.is_empty() && !own.iter().any(|(path, _)| picks_instructions(path))
}

pub fn is_triton(case: &str) -> bool {
    case.starts_with("triton_") || case.starts_with("gluon_")
}

#[test]
fn inline_ptx_is_told_from_a_librarys_choice() {
    assert!(is_outside("gluon_multicast_sm90", "multicast_matmul"));
    assert!(is_outside("cuda_library_pipeline_sm80", "library_pipeline"));
    assert!(!is_outside("cuda_matrix_moves_sm90", "matrix_moves"));
    // Its only inline PTX is in a header.
    assert!(!is_outside("cuda_calls_sm80", "calls"));
    // The generator writes its source.
    assert!(!is_outside("cuda_bits_sm90", "bits"));
}
