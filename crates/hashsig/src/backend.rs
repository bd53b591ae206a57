//! Choosing a SHA-256 kernel at run time.

use std::fmt;

use once_cell::race::OnceBox;

use crate::jobs::Jobs;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
use crate::kernel::neon::Neon;
use crate::kernel::{Kernel, portable::Portable};
#[cfg(target_arch = "x86_64")]
use crate::kernel::{avx2::Avx2, avx512::Avx512, sha_ni::ShaNi};
use crate::message::{Message, Template};

/// An implementation of SHA-256 that this CPU can run. All of them give the same results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Backend(Choice);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    ShaNi(ShaNi),
    /// SHA-NI, where present, takes the work that would leave most of the 16 lanes idle.
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512, Option<ShaNi>),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon(Neon),
}

impl Backend {
    /// The fastest back end that the environment variable `WEFTLS_BACKEND` allows.
    ///
    /// On x86-64 the order is `portable`, `avx2`, `sha-ni`, `avx512`, and on AArch64 it is
    /// `portable`, `neon`. Naming one rules out those after it; any other value rules out none.
    /// The variable is read once. On AMD's Zen 4, `avx512` is chosen only when it is named.
    pub fn best() -> Self {
        // A `OnceLock` would hang a child that was forked while it was being set.
        static BEST: OnceBox<Backend> = OnceBox::new();
        let cap = || std::env::var("WEFTLS_BACKEND").unwrap_or_default();
        *BEST.get_or_init(|| Box::new(Self::capped(&cap())))
    }

    /// Every back end that this CPU can run, in that order, whatever `WEFTLS_BACKEND` says.
    pub fn available() -> impl Iterator<Item = Self> {
        candidates().filter_map(|(_, choice)| choice.map(Self))
    }

    /// The value of `WEFTLS_BACKEND` that selects it.
    pub fn name(self) -> &'static str {
        candidates()
            .find_map(|(name, choice)| (choice == Some(self.0)).then_some(name))
            .expect("every back end comes from that list")
    }

    pub(crate) fn capped(cap: &str) -> Self {
        let mut best = Choice::Portable;
        for (name, choice) in candidates() {
            if name == cap {
                return Self(choice.unwrap_or(best));
            }
            best = choice
                .filter(|backend| !backend.is_outrun())
                .unwrap_or(best);
        }
        Self(best)
    }

    /// Drains `jobs`, which hash `IN` bytes of `buffer` to `OUT` bytes.
    #[inline]
    pub(crate) fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
    ) {
        // A wide kernel stops once too few jobs are ready, and a narrower one finishes.
        match self.0 {
            Choice::Portable => {}
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Choice::Neon(kernel) => return kernel.run::<IN, OUT>(template, buffer, jobs, 1),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(wide) => wide.run::<IN, OUT>(template, buffer, jobs, 2),
            #[cfg(target_arch = "x86_64")]
            Choice::ShaNi(kernel) => return kernel.run::<IN, OUT>(template, buffer, jobs, 1),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512(wide, narrow) => {
                wide.run::<IN, OUT>(template, buffer, jobs, avx512_threshold(narrow));
                if let Some(narrow) = narrow {
                    return narrow.run::<IN, OUT>(template, buffer, jobs, 1);
                }
            }
        }
        Portable.run::<IN, OUT>(template, buffer, jobs, 1);
    }

    /// Hashes equally long messages from `midstate`.
    pub(crate) fn digest(
        self,
        midstate: &[u32; 8],
        messages: &[Message<'_, 64>],
        out: &mut [[u8; 32]],
    ) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(wide) if messages.len() >= 2 => wide.digest(midstate, messages, out),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512(wide, narrow) if messages.len() >= avx512_threshold(narrow) => {
                wide.digest(midstate, messages, out);
            }
            #[cfg(target_arch = "x86_64")]
            Choice::ShaNi(kernel) | Choice::Avx512(_, Some(kernel)) => {
                kernel.digest(midstate, messages, out);
            }
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Choice::Neon(kernel) => kernel.digest(midstate, messages, out),
            _ => Portable.digest(midstate, messages, out),
        }
    }

    /// The first halves of the SHA-512 of four equally long messages, from `midstate`.
    pub(crate) fn sha512_x4(
        self,
        midstate: &[u64; 8],
        messages: &[Message<'_, 128>; 4],
    ) -> [[u8; 32]; 4] {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernel) = Avx2::detect().filter(|_| self.0 != Choice::Portable) {
            return kernel.sha512(midstate, messages);
        }
        messages.each_ref().map(|message| message.sha512(*midstate))
    }
}

impl Choice {
    /// Whether this CPU runs an earlier back end faster.
    fn is_outrun(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(wide, Some(_)) => wide.runs_in_halves(),
            _ => false,
        }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// This architecture's back ends, usually slowest first, each with its kernels if the CPU has them.
fn candidates() -> impl Iterator<Item = (&'static str, Option<Choice>)> {
    [
        ("portable", Some(Choice::Portable)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", Avx2::detect().map(Choice::Avx2)),
        #[cfg(target_arch = "x86_64")]
        ("sha-ni", ShaNi::detect().map(Choice::ShaNi)),
        #[cfg(target_arch = "x86_64")]
        (
            "avx512",
            Avx512::detect().map(|wide| Choice::Avx512(wide, ShaNi::detect())),
        ),
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        ("neon", Neon::detect().map(Choice::Neon)),
    ]
    .into_iter()
}

/// The fewest hashes worth a pass over 16 lanes, estimated from instruction counts.
#[cfg(target_arch = "x86_64")]
fn avx512_threshold(narrow: Option<ShaNi>) -> usize {
    match narrow {
        Some(_) => 8,
        None => 2,
    }
}
