//! Input past the limits, under a cap on memory that is smaller than the input.

use std::io::{Read, repeat};
use std::process::Command;

use crate::rig::{Outcome, SHOP, STEPS, ndjson, shop_events};
use crate::support::{Scratch, binary};

/// The cap is on address space for data, and the allocator is told to reserve no more than it uses.
fn capped(contents: impl AsRef<[u8]>) -> Outcome {
    let (scratch, mut shell) = (Scratch::new(), Command::new("sh"));
    shell.args(["-c", r#"ulimit -d 250000 && exec "$@""#, "sh"]).arg(binary().get_program());
    shell.args(["analyze", &scratch.write("events", contents), "--threads", "2"]).args(STEPS.split(' '));
    Outcome::of(shell.env("MIMALLOC_ARENA_RESERVE", "32MiB"), b"")
}

#[test]
fn a_huge_line_is_rejected_and_the_rest_is_read() {
    let huge = "x".repeat(300 << 20);
    for text in [ndjson(&shop_events()), SHOP.to_owned()] {
        let (start, rest) = text.split_at(text.match_indices('\n').nth(3).unwrap().0);
        let outcome = capped([start, "\n", &huge, rest].concat());
        assert_eq!(outcome.users(), [3, 2, 1]);
        assert!(outcome.stderr.contains("Rejected 1 of 9 as too_large"), "{}", outcome.stderr);
    }
    capped(format!("[{{\"a\": \"{}", &huge[..17 << 20])).assert_refused("over the limit of 16 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    capped(format!("{{\"a\":{}\n", "[".repeat(900_000))).assert_refused("more than 64 levels deep");
    capped(format!("{}1{}\n", "{\"a\":".repeat(100_000), "}".repeat(100_000)))
        .assert_refused("more than 64 levels deep");
}

#[test]
fn a_compression_bomb_is_refused() {
    let frame = zstd::encode_all(repeat(b'x').take(16 << 20), 1).unwrap();
    let bomb = [zstd::encode_all(SHOP.as_bytes(), 1).unwrap(), frame.repeat(1000)].concat();
    capped(bomb).assert_refused("expands past the limit of 900 times");
}
