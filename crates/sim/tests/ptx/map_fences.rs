//! Tensor maps that a kernel writes itself.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

const RELEASE: &str = "fence.proxy.tensormap::generic.release.gpu;";
const ACQUIRE: &str = "fence.proxy.tensormap::generic.acquire.gpu [%rd7], 128;";

/// The first warp copies `map` to `to`, a word to each lane.
fn write_map(to: &str) -> String {
    format!(
        "mad.wide.u32 %rd0, %t, 4, %map; mad.wide.u32 %rd1, %t, 4, %rd7;
        @%warp0 ld.u32 %r0, [%rd0]; @%warp0 st.{to}, %r0;"
    )
}

/// Thread 32 loads a row of `x` through the map at `%rd7`.
const ISSUE: &str = "setp.eq.u32 %p2, %t, 32;
    @%p2 mbarrier.arrive.expect_tx.shared.b64 _, [bars], 128;
    @%p2 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%rd7, {0, 1}], [bars];";
const FINISH: &str = "WAIT(0, 0) ld.shared.u32 %r1, [tile]; st.global.u32 [%y], %r1;";

fn using(steps: &str) -> Kernel {
    let body = format!(
        "add.u64 %rd7, %y, 1024; @%first mbarrier.init.shared.b64 [bars], 1; fence.proxy.async; bar.sync 0;
        {steps} {ISSUE} {FINISH}"
    );
    kernel(64, &body)
}

fn written(steps: &str) -> Kernel {
    using(&format!("{} {steps}", write_map("global.u32 [%rd1]")))
}

#[track_caller]
fn is_clean(kernel: Kernel) {
    assert_eq!(kernel.with(|options| options.pedantic = true).result()[0], 32);
}

#[track_caller]
fn lacks(kernel: Kernel, fence: &str) {
    assert_says(&kernel.fails(MISSING_PROXY_FENCE), &[&format!("tensormap::generic.{fence}")]);
}

#[test]
fn a_written_map_needs_a_release_and_then_an_acquire() {
    is_clean(written(&format!("{RELEASE} bar.sync 0; {ACQUIRE}")));
    is_clean(written(&format!("bar.sync 0; @%first {RELEASE} @%first {ACQUIRE} bar.sync 0;")));
    is_clean(written(&format!("{RELEASE} bar.sync 0; {ACQUIRE}").replace(".gpu", ".cta")));
    let again = format!("@%first {ACQUIRE}").repeat(2000);
    is_clean(written(&format!("{RELEASE} bar.sync 0; @%first {ACQUIRE} bar.sync 0; {again}")));

    lacks(written(&format!("{RELEASE} bar.sync 0;")), "acquire");
    lacks(written(&format!("bar.sync 0; {ACQUIRE}")), "release");
    lacks(written(&format!("bar.sync 0; {ACQUIRE} {RELEASE}")), "release");
    lacks(
        using(&format!("{ACQUIRE} {} {RELEASE} bar.sync 0;", write_map("global.u32 [%rd1]"))),
        "acquire",
    );
    lacks(written(&format!("{RELEASE} bar.sync 0; {}", ACQUIRE.replace("%rd7", "%y"))), "acquire");
    // Nothing orders this acquire before the copy.
    lacks(written(&format!("{RELEASE} bar.sync 0; @%first {ACQUIRE}")), "acquire");
    // One lane's release doesn't cover what the others wrote.
    lacks(written(&format!("@%first {RELEASE} bar.sync 0; {ACQUIRE}")), "release");
    written(&format!("{RELEASE} {ACQUIRE}")).fails(DATA_RACE);
}

#[test]
fn a_map_that_is_copied_with_its_release_still_needs_the_acquire() {
    let published = |acquire| {
        using(&format!(
            "{} @%warp0 tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
                [%rd7], [tile+1024], 128;
            {acquire} bar.sync 0;",
            write_map("shared.u32 [%mine+1024]")
        ))
    };
    is_clean(published(format!("@%warp0 {ACQUIRE}")));
    lacks(published(String::new()), "acquire");
}

/// Block 0 writes the map, and raises a flag for both blocks. `fences` are its own, and then theirs.
fn shared_by_blocks([before, after]: [&str; 2]) -> Kernel {
    using(&format!(
        "setp.ne.u32 %p0, %b, 0; @%p0 bra again; {} {before} bar.sync 0;
        @%first st.release.gpu.global.u32 [%y+8], 1;
        again: ld.acquire.gpu.global.u32 %r3, [%y+8]; setp.eq.u32 %p1, %r3, 0; @%p1 bra again; {after}",
        write_map("global.u32 [%rd1]")
    ))
    .blocks(2)
}

#[test]
fn each_block_acquires_a_map_for_itself_within_both_fences_scopes() {
    is_clean(shared_by_blocks([RELEASE, ACQUIRE]));
    is_clean(shared_by_blocks(["", &format!("{RELEASE} {ACQUIRE}")]));
    lacks(shared_by_blocks([&format!("{RELEASE} bar.sync 0; {ACQUIRE}"), ""]), "acquire");

    let scoped = |release, acquire| {
        shared_by_blocks([&RELEASE.replace("gpu", release), &ACQUIRE.replace("gpu", acquire)])
    };
    is_clean(scoped("cluster", "cluster").cluster(2));
    lacks(scoped("cluster", "gpu"), "release");
    lacks(scoped("gpu", "cluster"), "release");
    lacks(scoped("cta", "gpu").cluster(2), "release");
}

#[test]
fn a_map_may_be_overwritten_once_its_copy_is_over() {
    let (store, ready) = ("@%first st.global.u32 [%rd7+124], 0;", || {
        written(&format!("{RELEASE} bar.sync 0; {ACQUIRE}"))
    });
    is_clean(ready().replacing("ld.shared.u32 %r1", &format!("{store} ld.shared.u32 %r1")));
    let early = ready()
        .replacing("{ .reg .pred %done;", &format!("bar.sync 0; {store} {{ .reg .pred %done;"));
    early.warns(PEDANTIC_MISSING_FENCE, "may still be reading it");
    ready().replacing("setp.eq.u32 %p2", &format!("{store} setp.eq.u32 %p2")).fails(DATA_RACE);
}
