//! Sixteen bytes at once.

#[allow(non_camel_case_types)]
#[derive(Debug, Clone, Copy)]
pub struct u8x16([u8; 16]);

impl u8x16 {
    pub fn from_array(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
    pub fn splat(byte: u8) -> Self {
        Self([byte; 16])
    }
    pub fn as_array(&self) -> &[u8; 16] {
        &self.0
    }
    pub fn min(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].min(other.0[at])))
    }
    pub fn simd_eq(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| u8::from(self.0[at] == other.0[at])))
    }
    pub fn to_bitmask(self) -> u32 {
        self.0.iter().rev().fold(0, |mask, lane| mask << 1 | u32::from(*lane))
    }
}

impl std::ops::BitOr for u8x16 {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }
}
