//! The service and client that distribute Looma batch records.
