//! The limit on how far a packed file may expand, which stops compression bombs.

use std::io::{self, Read};

/// Deflate's best is 1,032 to 1, on a run of one byte. Events differ at least in their times, and stay far below.
const MAX_RATIO: u64 = 900;
const RATIO_HOLDS_FROM: u64 = 64 << 20;

/// The most bytes that this many stored bytes may expand to.
pub fn allowance(stored_bytes: u64) -> u64 {
    RATIO_HOLDS_FROM.max(stored_bytes.saturating_mul(MAX_RATIO))
}

pub fn check(produced: u64, allowance: u64) -> io::Result<()> {
    if produced > allowance {
        return Err(io::Error::other(format!(
            "it expands past the limit of {MAX_RATIO} times its size; if it does hold events, unpack it first"
        )));
    }
    Ok(())
}

/// Wraps a decompressor, and fails once that has produced more than `allowance` gives at that moment.
pub struct Bounded<R, F> {
    inner: R,
    allowance: F,
    produced: u64,
}

impl<R: Read, F: Fn() -> u64> Bounded<R, F> {
    pub fn new(inner: R, allowance: F) -> Self {
        Self { inner, allowance, produced: 0 }
    }
}

impl<R: Read, F: Fn() -> u64> Read for Bounded<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("the packed data is damaged or cut short: {error}"));
        let count = self.inner.read(buffer).map_err(damaged)?;
        self.produced += count as u64;
        check(self.produced, (self.allowance)())?;
        Ok(count)
    }
}
