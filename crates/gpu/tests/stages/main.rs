//! A folder for each stage, of kernels that it changes.

#[path = "../../../ir/tests/ir/stage_files.rs"]
mod stage_files;

use smalti_gpu::{Options, Target, compile_in_stages};

#[test]
fn each_stage_leaves_what_its_files_show() {
    stage_files::check(|kernel, target, stages| {
        let target = *Target::ALL.iter().find(|it| it.features().name == target).unwrap();
        compile_in_stages(kernel, Options { target, allow_fallback: true }, stages).map(drop)
    });
}
