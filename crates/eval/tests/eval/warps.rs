//! Warps, lanes, `while` and `print`.

use crate::kernels::output;
use crate::{options, parse_text};

#[test]
fn a_while_loop_counts_the_steps_of_collatz() {
    let text = "kernel k(in a: i32[2], out c: i32[2]) grid [2] {
      %b = block_index 0
      %start = load %a[%b]
      %any = ne %start, 1
      %end, %steps = while %any carry(%n = %start, %count = 0) {
        %bit = and %n, 1
        %odd = eq %bit, 1
        %triple = mul %n, 3
        %up = add %triple, 1
        %down = div %n, 2
        %next = select %odd, %up, %down
        %more = ne %next, 1
        %counted = add %count, 1
        yield %more, %next, %counted
      }
      store %c[%b], %steps
    }";
    assert_eq!(output(text, &[&[27., 1.]]), [111., 0.]);
}

#[test]
fn warps_wait_for_later_warps_and_the_thread_for_their_copies() {
    let text = "kernel k(out c: i32[4]) {
      %s = smem i32[5]
      %turn = barriers 5
      %all = barrier arrivals 4
      store %s[4], 0
      arrive %turn[4]
      warp_map %warp {
        %next = add %warp, 1
        wait %turn[%next]
        %x = load %s[%next]
        %y = mul %x, 10
        %z = add %y, %next
        store %s[%warp], %z
        copy_out %s[%warp +: 1], %c[%warp +: 1]
        arrive %turn[%warp]
        arrive %all
      }
      wait %all
      wait_copy_out 0
      store %s, 0
    }";
    assert_eq!(output(text, &[]), [4321., 432., 43., 4.]);
}

#[test]
fn each_lane_sees_its_own_part_of_a_wgmma_tile() {
    let text = "kernel k(in a: i32[64, 8], out c: i32[128, 4], out d: i32[64, 8]) {
      %x = load %a
      %y = custom (%own = %x layout wgmma, %seen = %c) gives (i32[64, 8] layout wgmma) {
        %lane = lane_index
        store %seen[%lane], %own
        %negated = neg %own
        return %negated
      }
      %z = relayout %y to strided 4
      store %d, %z
    }";
    let a: Vec<_> = (0..512).map(f64::from).collect();
    let values = crate::evaluate(&parse_text(text).unwrap(), &[&a]).unwrap();
    // The accumulator's fragments, from the PTX manual.
    let held = |lane: i32| {
        let first = (lane / 32 * 16 + lane % 32 / 4) * 8 + lane % 4 * 2;
        [first, first + 1, first + 64, first + 65].map(f64::from)
    };
    assert_eq!(values[1], (0..128).flat_map(held).collect::<Vec<_>>());
    assert_eq!(values[2], a.iter().map(|x| -x).collect::<Vec<_>>());
}

#[test]
fn in_a_warp_only_its_own_lanes_run() {
    let text = "kernel k(zeroed c: i32[2, 4]) {
      warp_map %warp {
        %agreed = custom (%sum = %c[0, %warp]) gives (i32) {
          %lane = lane_index
          atomic add %sum, %lane
          %own = div %lane, 32
          return %own
        }
        store %c[1, %warp], %agreed
      }
    }";
    let values = crate::evaluate(&parse_text(text).unwrap(), &[]).unwrap();
    assert_eq!(values[0], [496., 1520., 2544., 3568., 0., 1., 2., 3.]);
}

#[test]
fn print_has_a_line_for_each_position_and_floats_as_c_has_them() {
    let text = r#"kernel k() {
      %x = iota [2, 2] axis 0
      %big = gt %x, 0
      print "{} and {}, {}", %x, -3:i8, %big
      print "{} {} {} {} {} {}", 0.1, -0.0, 100000.0, 999999.5, 1234567.0, 0.5:f16
      print "{} {} {} {} {}", 0.0001, 0.00001234, -inf, nan, 18446744073709551615:u64
    }"#;
    let report = smalti_eval::run(&parse_text(text).unwrap(), &mut [], &options()).unwrap();
    let wanted = "[0, 0] 0 and -3, 0\n[0, 1] 0 and -3, 0\n[1, 0] 1 and -3, 1\n[1, 1] 1 and -3, 1\n\
        0.1 -0 100000 1e+06 1.23457e+06 0.5\n0.0001 1.234e-05 -inf nan 18446744073709551615\n";
    assert_eq!(report.printed, wanted);
}
