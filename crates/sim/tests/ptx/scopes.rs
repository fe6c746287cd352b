//! What a release and an acquire order, by their scopes, their restrictions and the memory.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;

const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";

/// Where block 0 leaves 7 for block 1: a store and a load.
type Memory = [&'static str; 2];
const OWN: Memory = ["st.shared.u32 [tile], 7;", "ld.shared::cluster.u32 %r4, [%r1];"];
const PEER: Memory = ["st.shared::cluster.u32 [%r1], 7;", "ld.shared.u32 %r4, [tile];"];
const GLOBAL: Memory = ["st.global.u32 [%y+4], 7;", "ld.global.u32 %r4, [%y+4];"];

#[derive(Clone, Copy, Debug)]
enum Verdict {
    Clean,
    /// Hardware keeps the order, though the manual doesn't.
    Pedantic,
    Race,
}
use Verdict::*;

/// `%r1` and `%r2` are the other block's `tile` and `bars`.
fn hand_over([store, load]: Memory, release: &str, acquire: &str) -> Kernel {
    let body = format!(
        "xor.b32 %r0, %b, 1; mapa.shared::cluster.u32 %r1, tile, %r0; mapa.shared::cluster.u32 %r2, bars, %r0;
        mbarrier.init.shared.b64 [bars], 1; {SYNC}
        setp.eq.u32 %p0, %b, 1; @%p0 bra reader;
        {store} {release} bra end;
        reader: {acquire} {load} st.global.u32 [%y], %r4;
        end: {SYNC}"
    );
    kernel(1, &body).cluster(2)
}

#[track_caller]
fn judge(kernel: Kernel, verdict: Verdict) {
    match verdict {
        Clean => assert_eq!(kernel.with(|options| options.pedantic = true).result()[0], 7),
        Pedantic => kernel.warns(PEDANTIC_MISSING_FENCE, "`.cta` scope between two blocks"),
        Race => assert_says(&kernel.fails(DATA_RACE), &["doesn't cover", "or wider"]),
    }
}

#[track_caller]
fn judge_each_memory(release: &str, acquire: &str, verdicts: [Verdict; 3]) {
    for (memory, verdict) in [OWN, PEER, GLOBAL].into_iter().zip(verdicts) {
        println!("{} {release} {acquire}: {verdict:?}", memory[0]);
        judge(hand_over(memory, release, acquire), verdict);
    }
}

fn arrive(how: &str) -> String {
    format!("mbarrier.arrive{how}.shared::cluster.b64 _, [%r2];")
}

fn wait(how: &str) -> String {
    format!("again: mbarrier.try_wait.parity{how}.shared.b64 %p1, [bars], 0; @!%p1 bra again;")
}

#[test]
fn an_mbarrier_between_blocks_orders_what_its_scopes_cover() {
    let (wide_arrival, wide_wait) = (arrive(".release.cluster"), wait(".acquire.cluster"));
    judge_each_memory(&wide_arrival, &wide_wait, [Clean; 3]);
    judge_each_memory(&arrive(""), &wide_wait, [Pedantic, Race, Race]);
    judge_each_memory(&wide_arrival, &wait(""), [Pedantic, Pedantic, Race]);
    judge_each_memory(&arrive(".release.cta"), &wait(".acquire.cta"), [Pedantic, Race, Race]);
}

#[test]
fn fences_round_an_mbarrier_need_the_scope_too() {
    let (arrival, relaxed_wait) = (arrive(".relaxed.cluster"), wait(".relaxed.cluster"));
    let before = |scope| format!("fence.acq_rel.{scope}; {arrival}");
    let after = |scope| format!("{relaxed_wait} fence.acq_rel.{scope};");
    for scope in ["cluster", "gpu", "sys"] {
        judge_each_memory(&before(scope), &after(scope), [Clean; 3]);
    }
    judge_each_memory(&before("cta"), &after("cluster"), [Pedantic, Race, Race]);
    judge_each_memory(&before("cluster"), &after("cta"), [Pedantic, Pedantic, Race]);

    // The fences do the hardware's work, whatever scope the mbarrier operations name.
    let release = format!("fence.acq_rel.cluster; fence.acq_rel.cta; {}", arrive(""));
    judge_each_memory(&release, &format!("{} fence.acq_rel.cluster;", wait("")), [Pedantic; 3]);
}

const RESTRICTED_RELEASE: &str = "fence.release.sync_restrict::shared::cta.cluster;";
const RESTRICTED_ACQUIRE: &str = "fence.acquire.sync_restrict::shared::cluster.cluster;";

#[test]
fn a_restricted_fence_orders_only_the_memory_that_it_names() {
    let release = format!("{RESTRICTED_RELEASE} {}", arrive(".relaxed.cluster"));
    let acquire = format!("{} {RESTRICTED_ACQUIRE}", wait(".relaxed.cluster"));
    judge_each_memory(&release, &wait(".acquire.cluster"), [Clean, Race, Race]);
    judge_each_memory(&arrive(".release.cluster"), &acquire, [Clean, Clean, Race]);
    judge_each_memory(&release, &acquire, [Clean, Race, Race]);

    // It takes nothing from a full fence beside it.
    let release = format!("fence.acq_rel.cluster; {release}");
    judge_each_memory(&release, &format!("{acquire} fence.acq_rel.cluster;"), [Clean; 3]);

    kernel(1, "fence.acquire.sync_restrict::shared::cta.cluster;").fails(INVALID_PTX);
    kernel(1, "fence.release.sync_restrict::shared::cta.gpu;").fails(INVALID_PTX);
}

#[test]
fn a_restricted_fence_orders_no_global_memory_within_a_block_either() {
    let within = |[store, load]: [&str; 2]| {
        let body = format!(
            "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
            @%first {store} @%first {RESTRICTED_RELEASE}
            @%first mbarrier.arrive.relaxed.cta.shared.b64 _, [bars];
            WAIT(0, 0) {load} st.global.u32 [%y], %r4;"
        );
        kernel(64, &body)
    };
    judge(within([OWN[0], PEER[1]]), Clean);
    judge(within(GLOBAL), Race);
}

#[test]
fn a_relaxed_cluster_barrier_passes_on_what_a_fence_covers() {
    let barrier = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    let fenced = |fence| format!("{fence} {barrier}");
    judge_each_memory(&fenced("fence.acq_rel.cluster;"), barrier, [Clean; 3]);
    judge_each_memory(&fenced("fence.acq_rel.cta;"), barrier, [Pedantic, Race, Race]);
    judge_each_memory(&fenced(RESTRICTED_RELEASE), barrier, [Clean, Race, Race]);

    let within = format!(
        "mad.wide.u32 %rd0, %b, 4, %y; @%first st.global.u32 [%rd0+4], 7; fence.acq_rel.cta; {barrier}
        ld.global.u32 %r4, [%rd0+4]; st.global.u32 [%y], %r4;"
    );
    judge(kernel(64, &within).cluster(2), Clean);
}

fn raise(how: &str) -> String {
    format!("st.{how}.global.u32 [%y+8], 1;")
}

fn poll(how: &str) -> String {
    format!("again: ld.{how}.global.u32 %r3, [%y+8]; setp.eq.u32 %p1, %r3, 0; @%p1 bra again;")
}

#[test]
fn a_flag_between_blocks_needs_a_scope_that_includes_both() {
    for scope in ["cluster", "gpu", "sys"] {
        let (release, acquire) = (format!("release.{scope}"), format!("acquire.{scope}"));
        judge_each_memory(&raise(&release), &poll(&acquire), [Clean; 3]);
    }
    let narrow_fence = format!("fence.acq_rel.cta; {}", raise("relaxed.gpu"));
    judge_each_memory(&narrow_fence, &poll("acquire.gpu"), [Pedantic, Race, Race]);
    let narrow_fence = format!("{} fence.acq_rel.cta;", poll("relaxed.gpu"));
    judge_each_memory(&raise("release.gpu"), &narrow_fence, [Pedantic, Pedantic, Race]);

    let narrow_flag = hand_over(OWN, &raise("release.cta"), &poll("acquire.cluster"));
    assert_says(&narrow_flag.fails(DATA_RACE), &["give both atomics `.cluster` scope"]);
}

#[test]
fn atomics_race_unless_each_scope_includes_the_other_thread() {
    let count = |scope| kernel(64, &format!("red.relaxed.{scope}.global.add.u32 [%y], 1;"));
    assert_eq!(count("cta").result()[0], 64);
    count("cta").cluster(2).fails(DATA_RACE);
    assert_eq!(count("cluster").cluster(2).result()[0], 128);
    assert_says(&count("cluster").cluster(2).blocks(4).fails(DATA_RACE), &["`.gpu` scope"]);
    assert_eq!(count("gpu").cluster(2).blocks(4).result()[0], 256);
    assert_eq!(count("sys").cluster(2).blocks(4).result()[0], 256);

    let in_first_block = |scope| {
        let body = format!(
            "st.shared.u32 [tile], 0; mapa.shared::cluster.u32 %r1, tile, 0; {SYNC}
            red.relaxed.{scope}.shared::cluster.add.u32 [%r1], 1; {SYNC}
            ld.shared::cluster.u32 %r4, [%r1]; st.global.u32 [%y], %r4; {SYNC}"
        );
        kernel(32, &body).cluster(2)
    };
    assert_eq!(in_first_block("cluster").result()[0], 64);
    in_first_block("cta").fails(DATA_RACE);
}

/// Block 0 writes for block 2, and only tells block 1, which tells block 2.
#[test]
fn an_order_is_as_weak_as_its_weakest_link() {
    let relay = |first: &str, second: &str| {
        let body = format!(
            "add.u32 %r0, %b, 1; rem.u32 %r0, %r0, 3; mapa.shared::cluster.u32 %r2, bars, %r0;
            mbarrier.init.shared.b64 [bars], 1; {SYNC}
            setp.eq.u32 %p0, %b, 0; @%p0 {store} @%p0 {} @%p0 bra end;
            {} setp.eq.u32 %p0, %b, 1; @%p0 {} @%p0 bra end;
            {load} st.global.u32 [%y], %r4;
            end: {SYNC}",
            arrive(first),
            wait(".acquire.cluster"),
            arrive(second),
            store = GLOBAL[0],
            load = GLOBAL[1],
        );
        kernel(1, &body).cluster(3)
    };
    judge(relay(".release.cluster", ".release.cluster"), Clean);
    judge(relay("", ".release.cluster"), Race);
    judge(relay(".release.cluster", ""), Race);
}
