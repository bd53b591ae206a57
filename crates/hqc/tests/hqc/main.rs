//! Tests of the public API, on every back end that the processor has.

mod answers;
mod known_answers;
