//! One-time signatures prepared in the background and endorsed by a long-term key.
