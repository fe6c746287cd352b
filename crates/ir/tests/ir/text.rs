use crate::{files, parse_text, round_trip};
use smalti_diag::{Source, Span, codes};
use smalti_ir::text::{operation_names, parse, print, print_with_locations};
use smalti_ir::{Kernel, Op, UnaryOp, limits, verify};

const EVERY_OPERATION: &str = include_str!("printed/every_operation.smalti");

#[test]
fn each_name_reads_as_the_operation_that_has_it() {
    let kernels = [
        EVERY_OPERATION,
        include_str!("printed/devices.smalti"),
        include_str!("printed/more_operations.smalti"),
        include_str!("printed/sparse_core.smalti"),
        include_str!("printed/passed_semaphores.smalti"),
        include_str!("printed/tensor_memory.smalti"),
        include_str!("printed/tpu_operations.smalti"),
    ]
    .map(|text| parse_text(text).unwrap());
    let used: Vec<_> = kernels
        .iter()
        .flat_map(|kernel| kernel.walk().map(|inst| kernel.op(inst).name()))
        .collect();
    for name in operation_names().filter(|&name| name != "const") {
        assert!(used.contains(&name), "{name}");
    }
}

#[test]
fn line_ends_tabs_and_a_byte_order_mark_change_nothing() {
    let windows = format!("\u{feff}{}", EVERY_OPERATION.replace('\n', "\r\n").replace("  ", "\t"));
    assert_eq!(print(&parse_text(&windows).unwrap()), print(&parse_text(EVERY_OPERATION).unwrap()));
}

#[test]
fn columns_count_characters() {
    let error = parse_text("kernel k() {\r\n\tcommit_smem @ \"éé\":1 oops\r\n}").unwrap_err();
    let span = error.diagnostics()[0].span().unwrap();
    assert_eq!((span.line(), span.column()), (2, 23));
}

#[test]
fn locations_survive_a_round_trip() {
    for (_, source) in files::sources("ir/printed") {
        let kernel = parse(&source).unwrap();
        let text = print_with_locations(&kernel);
        let again = parse_text(&text).unwrap();
        assert_eq!(print_with_locations(&again), text);
        assert!(again.walk().all(|inst| again.span_of(inst).file() == source.name()));
    }
}

#[test]
fn any_file_name_can_be_a_location() {
    let name = "C:\\a \"b\"\n// é.py";
    let kernel = Kernel::new("k", Source::on_disk(name).span(7, 0, 0));
    assert_eq!(parse_text(&print_with_locations(&kernel)).unwrap().span.file(), name);
}

#[test]
fn errors_point_at_the_location_even_from_an_inline_slice() {
    let text = "kernel k() {\n%s = smem f32[4]\nstore %s[9], 0 @ \"model.py\":41\n}";
    let error = parse_text(text).unwrap_err();
    assert_eq!(error.code(), codes::SLICE_OUT_OF_BOUNDS);
    assert_eq!(error.diagnostics()[0].span().unwrap().to_string(), "model.py:41");
}

#[test]
fn any_name_from_a_front_end_prints_as_a_name() {
    let mut kernel = Kernel::new("k", Span::caller());
    let mut x = kernel.push_value(kernel.body(), Op::ThreadIndex, Span::caller());
    for name in ["a b", "a_b", "", "0", "€", "é"] {
        x = kernel.push_value(kernel.body(), Op::Unary { op: UnaryOp::Neg, x }, Span::caller());
        kernel.set_name(x, name);
    }
    let text = round_trip(&kernel);
    let names: Vec<_> = text.lines().filter_map(|line| line.trim().split_once(" =")).collect();
    let names: Vec<_> = names.iter().map(|(name, _)| *name).collect();
    assert_eq!(names, ["%0", "%a_b", "%a_b_1", "%1", "%2", "%_", "%é"]);
}

#[test]
fn the_verifier_limits_nesting_for_other_front_ends() {
    let mut kernel = Kernel::new("k", Span::caller());
    let mut region = kernel.body();
    for _ in 0..=limits::NESTING {
        let body = kernel.add_region();
        kernel.push(region, Op::Scope { body }, Span::caller());
        region = body;
    }
    assert_eq!(verify(kernel).unwrap_err().code(), codes::OUT_OF_RANGE);
}

#[test]
fn an_invalid_value_never_verifies() {
    let mut kernel = Kernel::new("k", Span::caller());
    let x = kernel.invalid_value();
    kernel.push(kernel.body(), Op::Unary { op: UnaryOp::Neg, x }, Span::caller());
    assert_eq!(verify(kernel).unwrap_err().code(), codes::INTERNAL);
}
