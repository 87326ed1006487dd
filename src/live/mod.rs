//! One partition's state.
