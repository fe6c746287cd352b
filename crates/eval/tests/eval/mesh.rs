//! Kernels across devices: the manual's ring, and what is left of it without one of its lines.

use crate::{buffers, options, parse_text, slices};
use smalti_diag::{Kind, Result, codes};
use smalti_eval::run_on_devices;

fn ring() -> &'static str {
    let page = include_str!("../../../../docs/devices.md");
    page.split("```smalti").nth(1).unwrap().split("```").next().unwrap()
}

/// Each device's last parameter. Its first is full of its index.
fn run(text: &str, seed: u64) -> Result<Vec<Vec<u8>>> {
    let kernel = parse_text(text)?;
    let own = |device: u32| buffers(&kernel, &[&[device.into(); 1024]]);
    let mut devices: Vec<_> = (0..kernel.devices).map(own).collect();
    let mut options = options();
    options.seed = seed;
    run_on_devices(
        &kernel,
        &mut Vec::from_iter(devices.iter_mut().map(|it| slices(it))),
        &options,
    )?;
    Ok(devices.into_iter().map(|mut own| own.pop().unwrap()).collect())
}

#[test]
fn the_ring_gathers_under_every_seed() {
    let wanted: Vec<_> = (0..4096).flat_map(|at| ((at / 1024) as f32).to_le_bytes()).collect();
    for seed in 0..16 {
        assert!(run(ring(), seed).unwrap().iter().all(|found| *found == wanted));
    }
}

#[test]
fn removing_any_wait_or_signal_is_reported_under_every_seed() {
    let synchronises =
        |line: &&str| ["signal", "wait_"].iter().any(|it| line.trim().starts_with(it));
    let lines: Vec<_> = ring().lines().filter(synchronises).collect();
    assert_eq!(lines.len(), 5);
    for line in lines {
        let text = ring().replacen(line, "", 1);
        let first = run(&text, 0).unwrap_err().code();
        assert!(
            matches!(first.kind(), Kind::Race | Kind::Deadlock | Kind::BarrierMisuse),
            "{line}"
        );
        for seed in 1..16 {
            assert_eq!(run(&text, seed).unwrap_err().code(), first, "{line}");
        }
    }
}

#[test]
fn a_seed_changes_the_schedule_and_gives_the_same_one_again() {
    let text = "kernel k(in x: f32[1024]) devices 4 {
      %s = semaphores []
      %me = device_index
      signal %s, 0 on device 0
      print \"{}\", %me
    }";
    let kernel = parse_text(text).unwrap();
    let printed = |seed| {
        let (mut options, mut own) = (options(), buffers(&kernel, &[]));
        options.seed = seed;
        smalti_eval::run(&kernel, &mut slices(&mut own), &options).unwrap().printed
    };
    assert_eq!(printed(0), "0\n1\n2\n3\n");
    assert!((1..4).any(|seed| printed(seed) != printed(0)));
    assert_eq!(printed(7), printed(7));
}

#[test]
fn a_loop_may_poll_a_semaphore() {
    let text = "kernel k(in x: f32[1024]) devices 2 {
      %s = semaphores []
      %me = device_index
      %other = sub 1, %me
      signal %s, 1 on device %other
      while true {
        %held = read_semaphore %s
        %is_empty = eq %held, 0
        yield %is_empty
      }
      wait_signal %s, 1
    }";
    run(text, 0).unwrap();
    let beyond = text.replace("sub 1,", "add 1,");
    assert_eq!(run(&beyond, 0).unwrap_err().code(), codes::EVAL_NO_PEER);
}
