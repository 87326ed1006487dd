//! Lifelike shop traffic.
