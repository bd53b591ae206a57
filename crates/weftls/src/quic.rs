//! Configurations for quinn.
