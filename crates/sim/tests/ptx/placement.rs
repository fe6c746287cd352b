//! Buffers at their owner's addresses, and views of them.

use crate::kernel::{Kernel, assert_says, kernel};
use smalti_diag::codes::*;
use smalti_launch::Param;
use smalti_sim::{Placement, Undefined, View};
use std::sync::Arc;

/// `y` comes right after `x`.
const ADDRESSES: [u64; 2] = [0x7F12_0000_0000, 0x7F12_0000_1000];
const COPY: &str = "ld.global.u32 %r0, [%xt]; st.global.u32 [%yt], %r0;";

fn view(name: &str, param: Option<usize>, buffer: usize, shape: &[u64], strides: &[u64]) -> View {
    let (name, shape, strides) = (name.into(), shape.into(), strides.into());
    View { name, param, buffer, offset: 0, element_bytes: 4, shape, strides }
}

fn whole(name: &str, buffer: usize) -> View {
    view(name, Some(buffer), buffer, &[1024], &[1])
}

fn placed(body: &str, views: Vec<View>) -> Kernel {
    let placement = Placement { addresses: ADDRESSES.into(), views };
    kernel(32, body).with(|options| options.placement = Some(Arc::new(placement)))
}

#[test]
fn an_address_stays_in_the_view_that_it_comes_from() {
    let views = || vec![whole("x", 0), whole("y", 1)];
    let words = placed("@%first st.global.u64 [%y], %x;", views()).result();
    assert_eq!(words[..2], [0, 0x7F12]);
    let fault = placed("ld.global.u32 %r0, [%x+4096];", views()).fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&fault, &["element [1024] of `x`, whose shape is [1024]"]);
    let fault = placed("ld.global.u32 %r0, [%y+-4];", views()).fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(&fault, &["element [-1] of `y`"]);
}

#[test]
fn the_gaps_of_a_view_are_out_of_bounds() {
    let with =
        |shape, strides| placed(COPY, vec![view("x", Some(0), 0, shape, strides), whole("y", 1)]);
    let fault = with(&[4, 30], &[32, 1]).fails(ACCESS_OUT_OF_BOUNDS);
    assert_says(
        &fault,
        &["element [0, 30] of `x`, whose shape is [4, 30] and strides are [32, 1]"],
    );
    assert_says(
        &with(&[64], &[2]).fails(ACCESS_OUT_OF_BOUNDS),
        &["offset 1 from the start of `x`"],
    );
    for (shape, strides) in [([8, 4], [1, 8]), ([5, 32], [0, 1]), ([4, 20], [4, 1])] {
        let views = vec![view("x", Some(0), 0, &shape, &strides), whole("y", 1)];
        assert_eq!(placed(COPY, views).result()[31], 31);
    }
}

#[test]
fn aliases_race() {
    let mut aliased =
        placed(COPY, vec![whole("x", 0), View { offset: 4, ..view("y", Some(1), 0, &[32], &[1]) }]);
    aliased.launch.params[1] = Param::Buffer { buffer: 0, offset: 4 };
    assert_says(&aliased.fails(DATA_RACE), &["element [1] of `x` (which is element [0] of `y`)"]);
}

#[test]
fn lanes_of_one_load_reach_several_buffers_by_their_addresses() {
    let body = format!(
        "st.global.u32 [%yt+512], 7; and.b32 %r1, %t, 1; mul.wide.u32 %rd0, %r1, 4608;
        mad.wide.u32 %rd0, %t, 4, %rd0; add.u64 %rd0, %rd0, {};
        ld.global.u32 %r0, [%rd0]; st.global.u32 [%yt], %r0;",
        ADDRESSES[0]
    );
    let tabled = [0, 1].map(|buffer| View { param: None, ..whole("tabled", buffer) });
    let words = placed(&body, [&tabled[..], &[whole("y", 1)]].concat()).result();
    assert_eq!(words[..4], [0, 7, 2, 7]);
    assert_says(&placed(&body, vec![whole("y", 1)]).fails(ACCESS_OUT_OF_BOUNDS), &["any buffer"]);
}

#[test]
fn part_of_a_buffer_starts_empty() {
    let with = |first: u64| {
        let empty_parts = [(0, std::iter::once(first..4096).collect())].into();
        let undefined = Undefined { empty_parts, is_followed: true, ..Undefined::default() };
        let body = COPY.replace("st.", "add.u32 %r0, %r0, 1; st.");
        placed(&body, vec![whole("x", 0), whole("y", 1)])
            .with(|options| options.undefined = Some(Arc::new(undefined)))
    };
    assert_eq!(with(128).result()[31], 32);
    assert_says(&with(124).fails(EVAL_UNINITIALIZED), &["element [31] of `x` is read"]);
}

#[test]
fn a_view_must_fit_its_buffer() {
    placed(COPY, vec![view("x", Some(0), 0, &[1025], &[1])]).fails(PARAMETER_MISMATCH);
}
