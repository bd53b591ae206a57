//! The few system calls that weftls needs to guard secrets.
