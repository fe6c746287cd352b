//! Each rule is broken once, to show that its check can fail.

use crate::context::Context;
use crate::launch::Config;
use crate::machine::Machine;
use crate::status::*;
use crate::tensor_map::View;
use std::fmt::Debug;

const PTX: &str = "
.version 8.0
.target sm_90
.address_size 64
.visible .entry seven(.param .u64 out) .reqntid 1 {
    .reg .b64 %rd<1>;
    ld.param.u64 %rd0, [out];
    st.global.u8 [%rd0], 7;
    ret;
}";

const CONFIG: Config = Config {
    grid: [1; 3],
    block: [1; 3],
    cluster: None,
    is_cooperative: false,
    shared: 0,
    stream: 0,
};

#[track_caller]
fn breaks<T: Debug>(outcome: Outcome<T>, status: Status, words: &str) {
    let failure = outcome.unwrap_err();
    let says_so = failure.broken_rule.as_ref().is_some_and(|rule| rule.contains(words));
    assert!(failure.status == status && says_so, "{failure:?}");
}

/// A machine with two GPUs, and the first one's context current.
fn started() -> Machine {
    let mut machine = Machine::default();
    machine.configure("GPUS", "2").unwrap();
    machine.init(0).unwrap();
    let context = machine.retain(0).unwrap();
    machine.push(context).unwrap();
    machine
}

/// The module, its function, and a byte for it to write to.
fn seven(context: &mut Context) -> (u64, u64, u64) {
    let module = context.load_module(PTX, &mut String::new()).unwrap();
    (module, context.function(module, "seven").unwrap(), context.allocate(1).unwrap())
}

#[test]
fn calls_need_initialisation_and_a_current_context() {
    breaks(Machine::default().retain(0), NOT_INITIALIZED, "cuInit");
    breaks(Machine::default().init(1), INVALID_VALUE, "flags");
    let mut machine = started();
    breaks(machine.retain(2), INVALID_DEVICE, "exist");
    breaks(machine.release(1), INVALID_CONTEXT, "retained");
    std::thread::scope(|scope| {
        scope.spawn(|| breaks(machine.current().map(drop), INVALID_CONTEXT, "this thread"));
    });
    let context = machine.pop().unwrap();
    breaks(machine.pop(), INVALID_CONTEXT, "current");
    machine.release(0).unwrap();
    breaks(machine.push(context), INVALID_CONTEXT, "retained");
}

#[test]
fn the_last_release_reports_what_was_left() {
    let mut machine = started();
    machine.current().unwrap().allocate(1).unwrap();
    assert_eq!(machine.live_objects(), 3);
    assert_eq!(machine.call("release", |machine| machine.release(0)), 0);
    assert_eq!(machine.broken_rules, ["release: 1 objects leaked"]);
    breaks(started().release(0), 0, "popped");
}

#[test]
fn handles_belong_to_one_kind_and_one_context() {
    let mut machine = started();
    let context = machine.current().unwrap();
    let (module, function, _) = seven(context);
    let stream = context.create_stream(1).unwrap();
    breaks(context.query(stream), INVALID_HANDLE, "right kind");
    context.unload_module(module).unwrap();
    breaks(context.function_attribute(0, function), INVALID_HANDLE, "live");
    let other = machine.retain(1).unwrap();
    machine.push(other).unwrap();
    breaks(machine.current().unwrap().synchronize(stream), INVALID_HANDLE, "current context");
}

#[test]
fn memory_is_bounded_and_freed_once() {
    let mut machine = started();
    let context = machine.current().unwrap();
    breaks(context.allocate(0), INVALID_VALUE, "not be 0");
    let address = context.allocate(16).unwrap();
    breaks(context.copy(0, address + 8, 9, |_| {}), INVALID_VALUE, "one live allocation");
    breaks(context.free(address + 8), INVALID_VALUE, "start");
    context.free(address).unwrap();
    breaks(context.free(address), INVALID_VALUE, "live");
}

#[test]
fn work_happens_only_when_it_is_waited_for() {
    let mut machine = started();
    let context = machine.current().unwrap();
    let (module, function, out) = seven(context);
    let [start, end] = [0, 0].map(|flags| context.create_event(flags).unwrap());
    context.record(start, 0).unwrap();
    context.launch(function, CONFIG, &[out.to_le_bytes().into()]).unwrap();
    breaks(context.elapsed_milliseconds(end, start), INVALID_HANDLE, "recorded");
    context.record(end, 0).unwrap();
    assert_eq!(context.query(end), fail(NOT_READY));
    assert_eq!(context.allocations.0[&out], [0xff]);
    breaks(context.elapsed_milliseconds(start, end), NOT_READY, "complete");
    breaks(context.free(out), INVALID_VALUE, "complete first");
    breaks(context.unload_module(module), INVALID_VALUE, "complete first");
    context.query(end).unwrap();
    assert_eq!(context.allocations.0[&out], [7]);
    assert!(context.elapsed_milliseconds(start, end).unwrap() >= 0.0);
}

#[test]
fn blocking_on_a_hung_kernel_is_reported() {
    let mut machine = started();
    machine.configure("HANG", "1").unwrap();
    let context = machine.current().unwrap();
    let (_, function, out) = seven(context);
    let unrelated = context.allocate(1).unwrap();
    context.launch(function, CONFIG, &[out.to_le_bytes().into()]).unwrap();
    breaks(context.synchronize(0), UNKNOWN, "for ever");
    breaks(context.free(unrelated), UNKNOWN, "for ever");
}

#[test]
fn launches_are_held_to_the_function_and_the_device() {
    let mut machine = started();
    let context = machine.current().unwrap();
    let (_, function, out) = seven(context);
    let cluster =
        |blocks, size| Config { grid: [blocks, 1, 1], cluster: Some([size, 1, 1]), ..CONFIG };
    let large_shared = Config { shared: (48 << 10) + 1, ..CONFIG };
    let cases = [
        (Config { grid: [1, 0, 1], ..CONFIG }, INVALID_VALUE, "be 0"),
        (Config { grid: [1, 65536, 1], ..CONFIG }, INVALID_VALUE, "grid must fit"),
        (Config { block: [2, 1, 1], ..CONFIG }, INVALID_VALUE, ".reqntid"),
        (Config { stream: 99, ..CONFIG }, INVALID_HANDLE, "live"),
        (large_shared, INVALID_VALUE, "opt-in"),
        (cluster(3, 2), INVALID_CLUSTER_SIZE, "multiple"),
        (cluster(16, 16), INVALID_CLUSTER_SIZE, "at most 8"),
    ];
    let params = [out.to_le_bytes().into()];
    for (config, status, words) in cases {
        breaks(context.launch(function, config, &params), status, words);
    }
    breaks(context.set_function_attribute(function, 8, (227 << 10) + 1), INVALID_VALUE, "limit");
    context.set_function_attribute(function, 8, 227 << 10).unwrap();
    context.set_function_attribute(function, 14, 1).unwrap();
    context.launch(function, large_shared, &params).unwrap();
    context.launch(function, cluster(16, 16), &params).unwrap();
}

/// 4 rows of 64 f16.
fn view(address: u64) -> View {
    View {
        data_type: 6,
        address,
        sizes: vec![64, 4],
        strides: vec![128],
        box_sizes: vec![32, 8],
        corners: None,
        element_strides: vec![1, 1],
        interleave: 0,
        swizzle: 2,
        l2_promotion: 0,
        fill: 0,
    }
}

/// Makes it one image of 4 pixels.
fn im2col(view: &mut View, lower: i32, upper: i32) -> &mut View {
    (view.sizes, view.strides, view.element_strides) = (vec![64, 4, 1], vec![128, 512], vec![1; 3]);
    view.corners = Some([vec![lower], vec![upper]]);
    view
}

#[test]
fn tensor_maps_are_held_to_the_manual() {
    type Change = fn(&mut View);
    let cases: [(Change, &str); 17] = [
        (|v| v.data_type = 16, "data type"),
        (|v| v.sizes = vec![1; 6], "rank"),
        (|v| v.address += 8, "address"),
        (|v| v.sizes[1] = 0, "sizes must"),
        (|v| v.strides[0] = 136, "multiples of 16"),
        (|v| v.strides[0] = 1 << 40, "2^40"),
        (|v| v.box_sizes[1] = 257, "box sizes"),
        (|v| v.box_sizes[0] = 4, "inner box must be"),
        (|v| v.element_strides[0] = 0, "element strides"),
        (|v| v.l2_promotion = 4, "L2"),
        (|v| v.swizzle = 1, "span"),
        (|v| (v.data_type, v.fill) = (1, 1), "only floats"),
        (|v| v.data_type = 14, "must be 128"),
        (|v| (v.data_type, v.sizes[0], v.box_sizes[0]) = (14, 128, 128), "support the swizzle"),
        (|v| im2col(v, 0, 0).box_sizes[1] = 1025, "pixels"),
        (|v| _ = im2col(v, -32769, 0), "in range"),
        (|v| _ = im2col(v, 2, -2), "an area"),
    ];
    let mut machine = started();
    let context = machine.current().unwrap();
    context.encode(64, view(256)).unwrap();
    breaks(context.encode(32, view(256)), INVALID_VALUE, "64 bytes");
    for (change, words) in cases {
        let mut view = view(256);
        change(&mut view);
        breaks(context.encode(64, view), INVALID_VALUE, words);
    }
}

#[test]
fn tensor_maps_need_memory_behind_them() {
    let decodes = |version, size| {
        let mut machine = started();
        machine.configure("VERSION", version).unwrap();
        let context = machine.current().unwrap();
        let address = context.allocate(size).unwrap();
        let words = context.encode(64, view(address)).unwrap();
        context.decode(words.map(u64::to_le_bytes).as_flattened()).map(|map| map.is_some())
    };
    assert_eq!(decodes("13.2", 512), Ok(true));
    breaks(decodes("13.2", 511), INVALID_VALUE, "one live allocation");
    breaks(decodes("13.1", 512), INVALID_VALUE, "128 KiB");
}

#[test]
fn a_capture_forbids_unsafe_calls_by_its_mode() {
    let allocate = |machine: &mut Machine| machine.call("cuMemAlloc_v2", |_| Ok(()));
    let elsewhere = |machine: &mut Machine| {
        std::thread::scope(|scope| scope.spawn(|| allocate(machine)).join().unwrap())
    };
    type Attempt<'a> = &'a dyn Fn(&mut Machine) -> Status;
    let cases: [(u32, Attempt, bool); 6] = [
        (0, &allocate, false),
        (0, &elsewhere, false),
        (1, &allocate, false),
        (1, &elsewhere, true),
        (2, &allocate, true),
        (2, &elsewhere, true),
    ];
    for (mode, attempt, is_allowed) in cases {
        let mut machine = started();
        let stream = machine.current().unwrap().create_stream(1).unwrap();
        machine.current().unwrap().begin_capture(stream, mode).unwrap();
        assert_eq!(attempt(&mut machine), if is_allowed { 0 } else { STREAM_CAPTURE_UNSUPPORTED });
        assert_eq!(machine.current().unwrap().end_capture(stream).is_ok(), is_allowed);
    }
}

#[test]
fn a_capture_has_one_stream_one_thread_and_no_wait() {
    let mut machine = started();
    let context = machine.current().unwrap();
    let stream = context.create_stream(1).unwrap();
    breaks(context.begin_capture(0, 1), STREAM_CAPTURE_UNSUPPORTED, "default stream");
    breaks(context.end_capture(stream), ILLEGAL_STATE, "must be capturing");
    context.begin_capture(stream, 2).unwrap();
    breaks(context.begin_capture(stream, 2), ILLEGAL_STATE, "already");
    breaks(context.synchronize(stream), STREAM_CAPTURE_UNSUPPORTED, "not be capturing");
    breaks(context.end_capture(stream), STREAM_CAPTURE_INVALIDATED, "invalidated");
    context.begin_capture(stream, 1).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| breaks(context.end_capture(stream), STREAM_CAPTURE_WRONG_THREAD, "thread"));
    });
}

#[test]
fn captured_work_runs_only_in_its_graph_which_needs_its_module() {
    let mut machine = started();
    let context = machine.current().unwrap();
    let ((module, function, out), stream) = (seven(context), context.create_stream(1).unwrap());
    context.begin_capture(stream, 1).unwrap();
    context.launch(function, Config { stream, ..CONFIG }, &[out.to_le_bytes().into()]).unwrap();
    let graph = context.end_capture(stream).unwrap();
    let executable = context.instantiate(graph, 0).unwrap();
    context.synchronize(stream).unwrap();
    assert_eq!(context.allocations.0[&out], [0xff]);
    context.launch_graph(executable, stream).unwrap();
    context.synchronize(stream).unwrap();
    assert_eq!(context.allocations.0[&out], [7]);
    context.unload_module(module).unwrap();
    breaks(context.launch_graph(executable, stream), INVALID_VALUE, "must be live");
}
