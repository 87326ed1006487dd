//! Events in files.
