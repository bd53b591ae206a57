//! The weftls TCP proxy: listeners, access rules, reload and status.
