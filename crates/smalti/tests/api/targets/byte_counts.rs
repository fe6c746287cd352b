//! Byte counts that are constants must add up while compiling.

use crate::checked::{assert_refused, outputs_on, parse};
use crate::support::counting;
use smalti::{DType, Target};

/// `%s` has four rows of 256 bytes, and `%n` is 256 at run time.
fn kernel(body: &str) -> String {
    format!(
        "kernel k(in x: i32[1024], out y: i32[64]) threads 2 {{
           %s = smem i32[4, 64]
           %bar = barrier
           %row = barriers 2
           %n = load %x[256]
           %thread = thread_index
           %first = eq %thread, 0
           {body}
           if %first {{
             %tile = load %s[0]
             store %y, %tile
           }}
         }}"
    )
}

/// Each is a kernel's body, the count that balances it, another, and what the error then says.
const CASES: [(&str, &str, &str, &str); 7] = [
    (
        "if %first {
           arrive_expect_tx %bar, COUNT // here
           copy_async_tx %x[0:64], %s[0], %bar
           wait %bar
         }",
        "256",
        "64",
        "expect 64 bytes, and 256 complete",
    ),
    (
        "if %first {
           complete_tx %bar, 10 // here
           copy_async_tx %x[0:64], %s[0], %bar
           arrive_expect_tx %bar, COUNT
           complete_tx %bar, 20
           wait %bar
         }",
        "286",
        "300",
        "expect 300 bytes, and 286 complete",
    ),
    (
        "if %first {
           arrive_expect_tx %bar, COUNT // here
           for %i = 0 to 4 { copy_async_tx %x[0:64], %s[%i], %bar }
           wait %bar
         }",
        "1024",
        "256",
        "this completes 256, 4 times",
    ),
    (
        "if %first {
           %steps = div %n, 64
           for %i = 0 to %steps {
             arrive_expect_tx %bar, COUNT // here
             copy_async_tx %x[0:64], %s[%i], %bar
             wait %bar
           }
         }",
        "256",
        "512",
        "expect 512 bytes, and 256 complete",
    ),
    (
        "if %first {
           arrive_expect_tx %bar, COUNT // here
           wait %bar
         } else {
           copy_async_tx %x[0:64], %s[0], %bar
         }",
        "256",
        "128",
        "expect 128 bytes, and 256 complete",
    ),
    (
        "if %first { arrive_expect_tx %bar, COUNT } // here
         copy_async_tx %x[0:64], %s[%thread], %bar
         wait %bar",
        "512",
        "256",
        "expect 256 bytes, and 512 complete",
    ),
    (
        "if %first {
           arrive_expect_tx %row[0], COUNT // here
           %other = sub 768, COUNT
           arrive_expect_tx %row[1], %other
           copy_async_tx %x[0:64], %s[0], %row[0]
           complete_tx %row[1], 512
           wait %row[0]
           wait %row[1]
         }",
        "256",
        "512",
        "expect 512 bytes, and 256 complete",
    ),
];

fn runs(body: &str) {
    for target in [Target::Sm80, Target::Sm90a] {
        let outputs = outputs_on(target, &parse(&kernel(body)), &[counting(DType::I32, &[1024])]);
        assert_eq!(outputs[0], (0..64).map(f64::from).collect::<Vec<_>>());
    }
}

#[test]
fn a_mismatch_is_refused_on_every_target() {
    for (body, _, wrong, message) in CASES {
        for &target in Target::ALL {
            assert_refused(target, &kernel(&body.replace("COUNT", wrong)), "E0410", &[message]);
        }
    }
}

#[test]
fn balanced_counts_run() {
    CASES.iter().for_each(|(body, right, ..)| runs(&body.replace("COUNT", right)));
}

#[test]
fn counts_that_balance_only_at_run_time_run() {
    runs(&CASES[0].0.replace("COUNT", "%n"));
    runs(
        "if %first {
           arrive_expect_tx %bar, 1024
           %steps = div %n, 64
           for %i = 0 to %steps { copy_async_tx %x[0:64], %s[%i], %bar }
           wait %bar
         }",
    );
    runs(
        "if %first {
           arrive_expect_tx %bar, 256
           %is_large = gt %n, 100
           %is_small = not %is_large
           copy_async_tx %x[0:64], %s[0], %bar if %is_large
           copy_async_tx %x[64:128], %s[0], %bar if %is_small
           wait %bar
         }",
    );
}
