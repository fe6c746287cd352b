//! What the driver gives a cooperative launch. The corpus has cooperative groups' own code.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

/// Counts blocks in the workspace's barrier, and stores the count that the last one saw.
fn counting(blocks: u32, cooperative: Option<bool>) -> Kernel {
    let body = "mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1; mov.b64 %rd0, {%r0, %r1};
        setp.eq.u64 %p0, %rd0, 0; @%p0 trap; @!%first ret;
        atom.add.u32 %r2, [%rd0+4], 1; red.global.max.u32 [%y], %r2;";
    let mut kernel = kernel(1024, body).blocks(blocks).with(|it| it.multiprocessors = 2);
    kernel.launch.cooperative = cooperative;
    kernel
}

#[test]
fn a_kernel_that_asks_for_the_workspace_gets_a_fresh_one() {
    assert_eq!(counting(4, None).result()[0], 3);
    assert_eq!(counting(4, Some(true)).with(|it| it.schedules = 3).result()[0], 3);
    assert_says(&counting(4, Some(false)).fails(KERNEL_TRAPPED), &["launch is cooperative"]);
}

#[test]
fn a_cooperative_grid_must_be_resident_at_once() {
    for cooperative in [None, Some(true)] {
        assert_says(
            &counting(5, cooperative).fails(LAUNCH_SHAPE_MISMATCH),
            &["5 blocks", "only 4"],
        );
    }
    for cooperative in [None, Some(false)] {
        assert_eq!(counting(5, cooperative).replacing("trap", "ret").result()[0], 0);
    }
}

#[test]
fn only_a_warps_own_slot_in_the_drivers_shared_memory_needs_no_barrier() {
    let body = "mov.u32 %r0, %reserved_smem_offset_1; @%first st.shared.u32 [%r0], 1; bar.sync 0;
        ld.shared.u32 %r1, [%r0]; redux.sync.add.u32 %r1, %r1, -1;
        @%first st.shared.u32 [%r0], %r1; st.global.u32 [%yt], %r1;";
    assert_eq!(kernel(32, body).result()[31], 32);
    kernel(64, body).fails(DATA_RACE);
    kernel(32, body).replacing("%reserved_smem_offset_1", "tile").fails(DATA_RACE);
    kernel(32, body)
        .replacing("st.shared", "red.and.shared")
        .replacing(".u32 [%r0], 1", ".b32 [%r0], 1")
        .result();
    kernel(32, body)
        .without("@%first st.shared.u32 [%r0], 1;")
        .replacing("@%first st.shared.u32 [%r0], %r1;", "")
        .fails(UNINITIALIZED_READ);
    kernel(32, body).replacing("[%r0], 1", "[%r0+288], 1").fails(ACCESS_OUT_OF_BOUNDS);
}
