use crate::sample;
use smalti_diag::codes;
use smalti_launch::{Launch, Param, Swizzle, TensorMap};
use smalti_tensor::DType;

/// A change to something valid, and words of the error that it causes.
type Case<T> = (fn(&mut T), &'static str);

#[test]
fn each_limit_of_a_launch_is_checked() {
    let cases: [Case<Launch>; 13] = [
        (|l| l.entry = "a b".into(), "kernel's name"),
        (|l| l.grid[0] = 0, "0 blocks along x"),
        (|l| l.grid[1] = 65536, "65536 blocks along y"),
        (|l| l.block = [1, 1, 65], "65 threads along z"),
        (|l| l.block = [64, 17, 1], "1088 threads"),
        (|l| l.cluster = Some([3, 1, 1]), "whole number"),
        (|l| l.cluster = Some([0, 1, 1]), "0 blocks along x"),
        (|l| l.cluster = Some([4, 2, 4]), "32 blocks"),
        (|l| l.dynamic_shared_bytes = 232_449, "232449 bytes"),
        (|l| l.buffers.push(l.buffers[0].clone()), "two buffers"),
        (|l| l.params.push(Param::Buffer { buffer: 1, offset: 0 }), "buffer 1"),
        (|l| l.params.push(Param::Buffer { buffer: 0, offset: 16385 }), "16385 bytes into"),
        (|l| l.params.push(Param::Bytes(vec![0; 32764])), "parameters take"),
    ];
    sample().0.validate().unwrap();
    for (change, words) in cases {
        let (mut launch, _) = sample();
        change(&mut launch);
        let error = launch.validate().unwrap_err();
        assert!(
            error.code() == codes::INVALID_LAUNCH && error.to_string().contains(words),
            "{error}"
        );
    }
}

#[test]
fn each_rule_of_a_tensor_map_is_checked() {
    let cases: [Case<TensorMap>; 17] = [
        (|m| m.dtype = DType::U4, "less than a byte"),
        (|m| m.shape.clear(), "0 dimensions"),
        (|m| m.shape = vec![1; 6], "6 dimensions"),
        (|m| m.box_shape = vec![64], "box has 1"),
        (|m| m.strides = vec![1], "strides has 1"),
        (|m| m.shape[0] = 0, "size 0"),
        (|m| m.shape[0] = (1 << 32) + 1, "size 4294967297"),
        (|m| m.offset = 8, "starts 8 bytes"),
        (|m| m.strides[1] = 2, "last stride is 2"),
        (|m| m.strides[0] = 36, "stride of 72 bytes"),
        (|m| m.strides[0] = 1 << 39, "under 2^40"),
        (|m| m.box_shape[0] = 257, "box is 257"),
        (|m| m.box_shape[0] = 0, "box is 0"),
        (|m| m.box_shape[1] = 4, "is 8 bytes"),
        (|m| m.swizzle = Swizzle::Bytes64, "spans only 64"),
        (|m| m.offset = 16, "ends at byte 16400"),
        (|m| (m.shape[0], m.strides[0]) = (1 << 32, 1 << 38), "ends at byte"),
    ];
    for (change, words) in cases {
        let (launch, mut map) = sample();
        change(&mut map);
        let error = map.validate(&launch.buffers[0]).unwrap_err();
        assert!(
            error.code() == codes::INVALID_TENSOR_MAP && error.to_string().contains(words),
            "{error}"
        );
    }
}

#[test]
fn views_may_reorder_dimensions_and_be_smaller_than_their_box() {
    let (launch, map) = sample();
    let (shape, strides, box_shape) = (vec![2, 127, 32], vec![32, 64, 1], vec![4, 256, 64]);
    let view = TensorMap { offset: 128, shape, strides, box_shape, ..map };
    view.validate(&launch.buffers[0]).unwrap();
    assert_eq!(view.offset + view.extent(), launch.buffers[0].size());
}
