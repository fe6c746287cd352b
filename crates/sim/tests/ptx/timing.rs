//! Floors and estimates of kernels whose counts can be worked out by hand.

use crate::kernel::{Kernel, kernel};
use smalti_diag::codes;
use smalti_sim::timing::{Contents, Floor, Refusal, Request, Resource};

const CLOCK: f64 = 1.98e9;

/// Runs `body` `%r1` times.
fn repeated(count: &str, body: &str) -> String {
    format!(
        "{count} top: setp.eq.u32 %p1, %r1, 0; @%p1 bra end; {body} sub.u32 %r1, %r1, 1; bra top; end:"
    )
}

/// Each warp's takes two cycles of a multiprocessor's 16 lanes.
const EXPONENTIAL: &str = "ex2.approx.ftz.f32 %r2, %r2;";

fn count<T>(
    kernel: &Kernel,
    x: Contents,
    count: fn(&Request) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let (module, contents) = (&kernel.module().unwrap(), &[x, Contents::Output]);
    count(&Request {
        module,
        launch: &kernel.launch,
        contents,
        is_warm: false,
        options: &kernel.options,
    })
}

fn floor(kernel: &Kernel) -> Floor {
    count(kernel, Contents::Withheld, |it| it.floor()).unwrap()
}

/// On the busiest multiprocessor.
fn cycles(floor: &Floor, resource: Resource) -> u64 {
    let load = floor.loads.iter().find(|it| it.resource == resource).unwrap();
    (load.seconds * CLOCK).round() as u64
}

fn with_words(mut kernel: Kernel, words: usize) -> Kernel {
    kernel.launch.buffers.iter_mut().for_each(|it| it.shape = vec![words / 32, 32]);
    kernel
}

#[test]
fn one_block_too_many_doubles_the_floor() {
    let body = repeated("mov.u32 %r1, 1000;", EXPONENTIAL);
    let [full, over] = [132, 133].map(|blocks| floor(&kernel(128, &body).blocks(blocks)));
    assert_eq!(
        (full.busiest, cycles(&full, Resource::IssueSlots)),
        (Resource::SpecialFunctions, 1000)
    );
    assert_eq!([&full, &over].map(|it| (it.seconds * CLOCK).round()), [8000.0, 16000.0]);
}

#[test]
fn unlike_blocks_are_taken_in_their_order_without_counting_each() {
    let lengths = ["mov.u32 %r1, %b;", "sub.u32 %r1, 1999, %b;"];
    let [rising, falling] = lengths.map(|length| {
        let kernel = kernel(32, &repeated(length, EXPONENTIAL)).blocks(2000);
        let mut kernel = kernel.with(|it| it.multiprocessors = 100);
        kernel.launch.dynamic_shared_bytes = 200 << 10;
        floor(&kernel)
    });
    assert!(rising.blocks_counted < 2000);
    // The last multiprocessor gets blocks 99, 199... 1999. Longest first, all get the same.
    assert_eq!(
        [&rising, &falling].map(|it| cycles(it, Resource::SpecialFunctions)),
        [2 * 20980, 2 * 19990]
    );
}

#[test]
fn blocks_that_branch_alike_and_access_less_do_not_raise_the_floor() {
    // Every 25th block skips its loads. The first few that are counted are none of those.
    let start = "rem.u32 %r4, %b, 25; setp.ne.u32 %p2, %r4, 6; mov.u32 %r3, tile;
        mad.lo.u32 %r3, %t, 128, %r3; mov.u32 %r1, 40000;";
    let kernel = kernel(32, &repeated(start, "@%p2 ld.shared.u32 %r2, [%r3];")).blocks(1000);
    let floor = floor(&kernel.with(|it| it.multiprocessors = 1));
    assert!(floor.blocks_counted < 1000);
    assert!(floor.seconds * CLOCK <= 960.0 * 40000.0 * 32.0, "{floor}");
}

#[test]
fn bank_conflicts_count_as_passes() {
    let passes = |stride: u32| {
        let address =
            format!("mov.u32 %r3, tile; mad.lo.u32 %r3, %t, {stride}, %r3; mov.u32 %r1, 10;");
        cycles(
            &floor(&kernel(32, &repeated(&address, "ld.shared.u32 %r2, [%r3];"))),
            Resource::SharedMemory,
        )
    };
    assert_eq!([4, 8, 128].map(passes), [10, 20, 320]);
}

#[test]
fn a_sample_gives_the_bytes_of_arrays_that_blocks_divide_share_or_mostly_skip() {
    // Each block reads 64 KiB, from the part that `%r3` numbers.
    let read = |part: &str| {
        let start = format!("{part} mad.wide.u32 %rd1, %r3, 65536, %xt; mov.u32 %r1, 512;");
        let body = repeated(&start, "ld.global.u32 %r2, [%rd1]; add.u64 %rd1, %rd1, 128;");
        floor(&with_words(kernel(32, &body).blocks(2048), 2048 << 14))
    };
    let divided = read("mov.u32 %r3, %b;");
    assert_eq!((divided.busiest, divided.dram_bytes), (Resource::Dram, 128 << 20));
    assert!(divided.blocks_counted < 2048);
    assert_eq!(read("and.b32 %r3, %b, 7;").dram_bytes, 8 << 16);
    assert_eq!(read("shr.u32 %r3, %b, 1;").dram_bytes, 64 << 20);
}

#[test]
fn blocks_far_apart_that_read_the_same_bytes_count_them_once() {
    let body = "rem.u32 %r3, %b, 500000; mad.wide.u32 %rd1, %r3, 4096, %xt; mov.u32 %r1, 32;";
    let body = repeated(body, "ld.global.u32 %r2, [%rd1]; add.u64 %rd1, %rd1, 128;");
    let floor = floor(&with_words(kernel(32, &body).blocks(1_000_000), 1_000_000 << 10));
    let share = floor.dram_bytes as f64 / (500_000.0 * 4096.0);
    assert!((0.5..=1.0).contains(&share), "{share}");
}

#[test]
fn the_estimate_has_the_work_of_the_block_with_the_last_ticket() {
    let [short, long] = [10, 10000].map(|rounds| {
        let merge = repeated(&format!("mov.u32 %r1, {rounds};"), EXPONENTIAL);
        let body = format!(
            "bra next; next: atom.global.add.u32 %r3, [%y], 1; setp.ne.u32 %p2, %r3, 7;
            @%p2 bra done; {merge} done: {EXPONENTIAL}"
        );
        count(&kernel(32, &body), Contents::Withheld, |it| it.estimate()).unwrap()
    });
    assert_eq!(short.floor.seconds, long.floor.seconds);
    assert!((long.seconds - short.seconds) * CLOCK > 20000.0, "{short}, {long}");
}

#[test]
fn an_input_that_decides_a_loop_is_asked_for_even_through_shared_memory() {
    let x: Vec<u8> = (0..1024_u32).flat_map(u32::to_le_bytes).collect();
    let direct = "ld.global.u32 %r1, [%x+400];";
    // The later warp fetches it, so the earlier must wait.
    let stored = "@%warp0 bra met; ld.global.u32 %r4, [%x+400]; st.shared.u32 [tile], %r4;
        met: bar.sync 0; ld.shared.u32 %r1, [tile];";
    let copied = "@%first mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [bars], 128;
        @%first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [%map, {0, 3}], [bars];
        WAIT(0, 0) ld.shared.u32 %r1, [tile+16];";
    for length in [direct, stored, copied] {
        let kernel = kernel(64, &repeated(length, EXPONENTIAL));
        let floor = count(&kernel, Contents::Given(&x), |it| it.floor()).unwrap();
        assert_eq!(
            (cycles(&floor, Resource::SpecialFunctions), floor.left_out.len()),
            (400, 0),
            "{length}"
        );
        let refusal = count(&kernel, Contents::Withheld, |it| it.floor()).unwrap_err();
        assert_eq!((refusal.error.code(), refusal.needs), (codes::INPUT_MISMATCH, Some(0)));
    }
}

#[test]
fn neither_side_of_a_branch_on_a_result_is_counted() {
    let body = format!(
        "poll: atom.global.add.u32 %r3, [%y], 1; setp.eq.u32 %p2, %r3, 0; @%p2 bra poll;
        setp.eq.u32 %p2, %r3, 7; @%p2 bra other; {EXPONENTIAL} bra joined; other: {EXPONENTIAL}
        joined: {EXPONENTIAL}"
    );
    let floor = floor(&kernel(32, &body));
    assert_eq!((cycles(&floor, Resource::SpecialFunctions), floor.left_out.len()), (2, 2));
}

#[test]
fn an_endless_loop_and_an_unknown_card_are_refused() {
    let endless = kernel(32, "top: bra top;").with(|it| it.step_limit = 1000);
    let codes = [endless, kernel(32, "").on("sm_86")]
        .map(|it| count(&it, Contents::Withheld, |it| it.floor()).unwrap_err().error.code());
    assert_eq!(codes, [codes::STEP_LIMIT, codes::BAD_ARGUMENTS]);
}

#[test]
fn copies_in_flight_change_the_estimate_and_not_the_floor() {
    let [two, four] = [2, 4].map(|stages| {
        let step = format!(
            "cp.async.ca.shared.global [%mine], [%xt], 4; cp.async.commit_group;
            cp.async.wait_group {}; add.u64 %xt, %xt, 128; {EXPONENTIAL}",
            stages - 1
        );
        let kernel = with_words(kernel(32, &repeated("mov.u32 %r1, 4000;", &step)), 128 << 10);
        count(&kernel, Contents::Withheld, |it| it.estimate()).unwrap()
    });
    assert_eq!(two.floor.seconds, four.floor.seconds);
    assert!((1.8..2.0).contains(&(two.seconds / four.seconds)), "{two}, {four}");
}
