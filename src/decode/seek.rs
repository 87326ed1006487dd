//! Finds the end of a short token, sixteen bytes at a time. On tokens this short, a call to `memchr` costs more.

pub use wide::u8x16;

/// The first position from `at` whose lane `test` sets, or else the end.
#[inline(always)]
pub fn seek(bytes: &[u8], mut at: usize, test: impl Fn(u8x16) -> u8x16) -> usize {
    let hits = |block: &[u8; 16]| test(u8x16::from_array(*block)).to_bitmask();
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match hits(block) {
            0 => at += 16,
            found => return at + found.trailing_zeros() as usize,
        }
    }
    let left = bytes.len().saturating_sub(at);
    let last = bytes.last_chunk().copied().unwrap_or_else(|| padded(bytes));
    at + left.min((hits(&last) >> (16 - left)).trailing_zeros() as usize)
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 16] {
    let mut block = [0; 16];
    block[16 - bytes.len()..].copy_from_slice(bytes);
    block
}

#[inline(always)]
pub fn is(block: u8x16, byte: u8) -> u8x16 {
    block.simd_eq(u8x16::splat(byte))
}
