//! The funnels that are defined.
