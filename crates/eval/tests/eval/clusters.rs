//! Blocks that reach, wait for or cancel one another.

use crate::kernels::output;

#[test]
fn ranks_count_along_the_first_axis_and_memory_outlives_its_block() {
    let text = "kernel k(out c: i32[2, 4]) cluster [2, 2] grid [4, 2] {
      %s = smem i32
      %ready = barrier
      %x = block_index 0
      %y = block_index 1
      %tens = mul %y, 10
      %name = add %tens, %x
      store %s, %name
      %low = rem %x, 2
      %high = mul %y, 2
      %rank = add %high, %low
      %after = add %rank, 1
      %next = rem %after, 4
      %before = add %rank, 3
      %previous = rem %before, 4
      arrive %ready on %next
      wait %ready
      %theirs = peer %s, %previous
      %seen = load %theirs
      store %c[%y, %x], %seen
    }";
    assert_eq!(output(text, &[]), [11., 0., 13., 2., 1., 10., 3., 12.]);
}

#[test]
fn a_multicast_reaches_its_group_once_all_have_started_it() {
    let text = "kernel k(in a: i32[2, 2], zeroed started: i32[2], out c: i32[2, 2, 2]) cluster [2, 2] grid [2, 2] {
      %s = smem i32[2]
      %bar = barrier
      %x = block_index 0
      %y = block_index 1
      atomic add %started[%x], 100
      copy_async %a[%x], %s, %bar multicast [1]
      wait %bar
      %count = fetch add %started[%x], 0
      %v = load %s
      %w = add %v, %count
      store %c[%x, %y], %w
    }";
    assert_eq!(
        output(text, &[&[1., 2., 3., 4.]]),
        [201., 202., 201., 202., 203., 204., 203., 204.]
    );
}

#[test]
fn blocks_wait_for_later_ones_on_semaphores() {
    let text = "kernel k(zeroed flags: i32[6], zeroed c: i32[6]) grid [5] {
      %b = block_index 0
      %next = add %b, 1
      %inner = lt %b, 4
      if %inner { wait_signal %flags[%next], 2 }
      %x = load %c[%next]
      %left = load %flags[%next]
      %y = add %x, %left
      %z = add %y, %next
      store %c[%b], %z
      signal %flags[%b], 2
    }";
    assert_eq!(output(text, &[]), [15., 14., 12., 9., 5., 0.]);
}

#[test]
fn a_block_that_spins_on_an_atomic_lets_later_ones_start() {
    let text = "kernel k(zeroed count: i32, out c: i32[4]) grid [4] {
      atomic add %count, 1
      %last = while true carry(%seen = 0) {
        %now = fetch add %count, 0
        %few = lt %now, 4
        yield %few, %now
      }
      %b = block_index 0
      store %c[%b], %last
    }";
    assert_eq!(output(text, &[]), [4.; 4]);
}

#[test]
fn the_first_cluster_steals_all_the_work_and_does_each_part_once() {
    let text = "kernel k(zeroed c: i32[3, 4]) cluster [2] grid [4, 3] {
      %response = smem i32[4]
      %bar = barrier
      %x0 = block_index 0
      %y0 = block_index 1
      %name = add %x0, 1
      %xn, %yn = while true carry(%x = %x0, %y = %y0) {
        try_cancel %response, %bar
        atomic add %c[%y, %x], %name
        wait %bar
        %taken, %i, %j, %k = cancelled %response
        yield %taken, %i, %j
      }
    }";
    assert_eq!(output(text, &[]), [1., 2.].repeat(6));
}
